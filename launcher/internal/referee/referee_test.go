package referee

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
)

// play tells a story of two ranks, on hosts a and b, and returns the actions and the outcome.
func play(family mpi.Family, story string) string {
	now, found := time.Unix(1e9, 0), mpi.Finding{Family: family}
	if family == mpi.OpenMPI {
		found.Mpirun.Path = "mpirun"
	}
	r := New(Rules{Hosts: []string{"a", "b"}, Finding: found, Grace: 30 * time.Second, StartTimeout: time.Minute}, now)
	var log []string
	for line := range strings.SplitSeq(story, "; ") {
		var verb string
		var rank, n int
		_, _ = fmt.Sscan(line, &verb, &rank, &n)
		m := wire.Message{Kind: wire.Kind(verb), Rank: rank, Text: wire.Text(line), Exit: &wire.Exit{Started: true}}
		switch verb {
		case "exited":
			m.Exit.Code = n
		case "killed", "ended":
			m.Kind, m.Exit.Signal, m.Exit.Ours = wire.Exited, syscall.Signal(n), verb == "ended"
		case "abort":
			m.Kind, m.Exit.Fault, m.Exit.Code = wire.Fault, wire.Aborted, n
		case "lost":
			r.Lose([]int{rank}, record.Outcome{Code: 125, Cause: "lost"}, now)
		case "cancel":
			r.Stop(record.Outcome{Code: 143, Cause: "cancelled"}, syscall.SIGINT, now)
		case "wait":
			now = now.Add(time.Duration(rank) * time.Second)
			r.Tick(now)
		}
		r.Hear(m, "a", now)
		for _, a := range r.Actions() {
			if a.Kind != wire.Start && a.Code != int(syscall.SIGCONT) {
				log = append(log, fmt.Sprint(a.Kind, " ", a.Rank, " ", a.Code))
			}
		}
	}
	if !r.Done() {
		return strings.Join(append(log, "waiting"), "; ")
	}
	o := r.Outcome()
	return strings.TrimSpace(strings.Join(append(log, fmt.Sprint(o.Code, " ", o.Cause, " ", o.Reason)), "; "))
}

func TestFirstCause(t *testing.T) {
	const both, term = "placed 0; placed 1; ", "signal -1 15; "
	const unfinished = "1 no_finalize rank 1 on host b exited without calling MPI_Finalize"
	for _, c := range []struct {
		family      mpi.Family
		story, want string
	}{
		{mpi.OpenMPI, both + "exited 0; exited 1", "release 0 0; release 1 0; waiting"},
		{mpi.OpenMPI, both + "exited 0; exited 1; exited -1", "release 0 0; release 1 0; 0"},
		// Placeholders are held, and neither mpirun's guess nor a death of our making is the cause.
		{mpi.OpenMPI, both + "exited 1 3; exited -1 255; ended 0 15", term + "3 exit rank 1 on host b exited with status 3"},
		{mpi.OpenMPI, both + "dropped 0; ended 0 9; ended 1 15; said -1 MPI_ABORT was invoked on rank 1 with errorcode 7",
			"signal 0 9; " + term + "7 mpi_abort rank 1 on host b called MPI_Abort with code 7"},
		{mpi.OpenMPI, both + "dropped 0; exited 1 195; killed -1 9; ended 0 9", "signal 0 9; " + term + "125 mpirun_failed mpirun on host a was killed by SIGKILL (killed)"},
		{mpi.OpenMPI, both + "dropped 0; killed 1 11; ended 0 9; wait 3", "signal 0 9; " + term + "139 signal rank 1 on host b was killed by SIGSEGV (segmentation fault)"},
		{mpi.OpenMPI, "placed 0; wait 60; ended 0 15", term + "125 mpirun_failed mpirun on host a did not start the ranks on b within 1m0s"},
		{mpi.OpenMPI, "exited -1 0", term + "125 mpirun_failed mpirun on host a exited with status 0"},
		// The echo of a death in another rank may be heard before the death itself.
		{mpi.OpenMPI, both + "exited 1; said -1 *** MPI_ERRORS_ARE_FATAL; exited 0 14", "release 1 0; " + term + unfinished},
		{mpi.OpenMPI, both + "said -1 *** MPI_ERRORS_ARE_FATAL; exited 0 14; exited 1", term + unfinished},
		{mpi.OpenMPI, both + "said -1 *** MPI_ERRORS_ARE_FATAL; exited 0 6; ended 1 0", term + "6 exit rank 0 on host a exited with status 6"},
		{mpi.MPICH, "abort 0 1615247; ended 0 9; killed 1 11", term + "139 signal rank 1 on host b was killed by SIGSEGV (segmentation fault)"},
		{mpi.MPICH, "exited 0 1; lost 1", term + "125 lost"},
		{mpi.MPICH, "exited 0 1; wait 2; lost 1", term + "1 exit rank 0 on host a exited with status 1"},
		{mpi.MPICH, "abort 0 0; ended 0 9; exited 1 5", term + "1 mpi_abort rank 0 on host a called MPI_Abort with code 0"},
		{mpi.MPICH, "exited 0; joined 1; ended 1 15", term + "1 no_finalize rank 0 on host a exited without calling MPI_Init, for which the other ranks were waiting"},
		{mpi.None, "cancel; exited 0 1; wait 29; wait 1; wait 10", "signal -1 2; signal -1 9; 143 cancelled"},
	} {
		if got := play(c.family, c.story); got != c.want {
			t.Errorf("%s\n got %s\nwant %s", c.story, got, c.want)
		}
	}
}
