package main_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mpiyarn/mpiyarn/cmd/internal/lab"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

func TestEachAndResume(t *testing.T) {
	u := lab.NewUser(t, "local").With("MPIYARN_MPI=none")
	const same = "sh -c 'echo ran >>count'\n"
	u.Write("runs", "# a sweep\n-n 2 sh -c 'echo $MPIYARN_LINE $MPIYARN_SIZE'\n"+same+same+"--env K=hush test -e fixed\n--time 200ms sh -c 'test -e fixed || sleep 99'\n")
	u.Run("each", "runs", "-n", "3").
		Exits(1, "done 3/5, running 0, failed 2", `^5 +1 +mpiyarn-1/5.out +rank 0`, `^6 +124 `, "2 of 5 lines failed", "--resume 1")
	equal(t, "line 2's output", u.Read("mpiyarn-1/2.out"), "2 2\n2 2\n")
	u.Shell("grep -r hush .state").Exits(1)
	u.Write("runs", same+"sh -c 'echo up >up; test -e fixed || sleep 999'\n"+u.Read("runs"))
	crash := u.Start("each", "-n", "3", "--resume", "1", "runs")
	u.AwaitStatus("2", func(s record.Status) bool { return s.StepCounts[record.Succeeded] == 1 && u.Read("up") != "" })
	u.KillLauncher("2")
	crash.Exits(125, "skipping 3 lines")
	u.Write("fixed", "")
	u.Run("each", "-n", "3", "--resume", "2", "runs").Exits(0, "skipping 4 lines", "done 3/3")
	equal(t, "the runs of the line that is there three times", u.Read("count"), "ran\nran\nran\n")
	u.Run("alloc", "-n", "2", "mpiyarn", "each", "runs").Exits(0, "done 7/7")
}

func TestLongRunIsSuspendedForAShortOne(t *testing.T) {
	u, probe := lab.NewUser(t, "pool").Probe("openmpi4")
	u.Write("job", `#!/bin/bash
mpiyarn run --estimate 1h $1 loop 30 >long &
until grep -qs ready long; do sleep 0.05; done
mpiyarn run --estimate 1s --mpi none sh -c 'for p in $(pgrep -f probe-); do grep State /proc/$p/status; done | grep -c stopped'
wait $! && tail -n 1 long
`)
	u.Run("alloc", "--hosts", "n1:1,n2:1", "--order", "size", "--preempt", "suspend", "./job", probe).
		Prints("1", "1", "size=2 sum=1 hosts=2")
	u.Run("status", "--verbose").
		Exits(0, `suspend step 1: it has size 7200 rank-seconds and gives way to step 2 \(size 2 rank-seconds\)`, "resume step 1")
}

func TestLongRunIsKilledForAShortOne(t *testing.T) {
	u := lab.NewUser(t, "local").With("MPIYARN_MPI=none")
	u.Write("job", `#!/bin/bash
mpiyarn run --estimate 1h sh -c 'echo long $MPIYARN_ATTEMPT; test -e short || exec sleep 999' >long &
until [ -s long ]; do sleep 0.05; done
mpiyarn run --estimate 1s touch short && wait $! && cat long
`)
	u.Run("alloc", "-n", "1", "--order", "size", "--preempt", "kill", "./job").Prints("long 1", "long 2")
}

func TestSweepOutlivesALostHost(t *testing.T) {
	on(t, []string{"pool", "slurm"}, func(t *testing.T, u *lab.User) {
		u.Write("runs", strings.Repeat("sh -c 'echo $(hostname) >>began; until [ -e go ]; do sleep 0.1; done'\n", 3))
		r := u.Start("each", "-n", "1-3", "--require", "n[1-3]", "--max-ranks-per-host", "1", "--mpi=none", "--retries", "1", "--heartbeat", "4s", "--start-timeout", "4s", "runs")
		u.AwaitStatus("1", func(record.Status) bool { return strings.Count(u.Read("began"), "\n") == 3 })
		if u.Backend == "slurm" {
			update := "SLURM_CONF=" + lab.Bed + "/slurm/slurm.conf scontrol update NodeName=n2 State="
			lab.On(t, "login", update+"DOWN Reason=test")
			// Slurm kills the agent with its keeper, so the next one there removes their folders.
			defer func() {
				u.Run("run", "-n", "1", "--require", "n2", "--mpi=none", "sh", "-c", "until [ $(ls /tmp /dev/shm | grep -c ^mpiyarn-) = 2 ]; do sleep 0.1; done").
					Exits(0)
			}()
			defer lab.On(t, "login", update+"RESUME || : it is back by itself")
		} else {
			lab.Testbed(t, "cut", "n2")
			defer lab.Testbed(t, "mend", "n2")
		}
		r.Awaits(1, "host n2.*trying again")
		u.Write("go", "")
		r.Exits(0, "done 3/3")
	})
}

func TestThousandLinesInOneApplication(t *testing.T) {
	u := lab.NewUser(t, "yarn")
	u.Write("runs", strings.Repeat("printenv MPIYARN_LINE\n", 1000))
	u.Run("each", "-n", "8", "--mpi", "none", "--name", "thousand", "runs").Exits(0, "done 1000/1000")
	u.Shell("cat mpiyarn-1/*.out | sort -n | cmp - <(seq 1000)").Exits(0)
	awaitApplication(u, "thousand", func(a application) bool { return a.FinalStatus == "SUCCEEDED" })
}

func TestEachGrowsAndShrinks(t *testing.T) {
	on(t, []string{"pool", "yarn"}, func(t *testing.T, u *lab.User) {
		u.Write("runs", strings.Repeat("sh -c 'until [ -e go$MPIYARN_LINE ]; do sleep 0.1; done'\n", 4))
		r := u.Start("each", "-n", "1-6", "--mpi", "none", "runs")
		for left := 4; left > 0; left-- {
			u.AwaitStatus("1", func(s record.Status) bool { return s.StepCounts[record.Running] == left && s.Acquired == left })
			u.Write(fmt.Sprint("go", left), "")
		}
		r.Exits(0)
		equal(t, "the attempts", slices.IndexFunc(u.Status().Steps, func(s record.Step) bool { return s.Attempt > 1 }), -1)
	})
}
