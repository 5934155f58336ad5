package command

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/cmd/internal/setting"
	"github.com/mpiyarn/mpiyarn/cmd/internal/show"
	"github.com/mpiyarn/mpiyarn/conf"
	"github.com/mpiyarn/mpiyarn/launcher"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
)

// A finding is the result of one check: ok, warning or failed.
type finding struct {
	Check  string `json:"check"`
	Result string `json:"result"`
	Text   string `json:"text"`
	Fix    string `json:"fix,omitempty"`
}

type findings []finding

func (f *findings) ok(check, format string, args ...any) {
	*f = append(*f, finding{check, "ok", fmt.Sprintf(format, args...), ""})
}

func (f *findings) warn(check, text, fix string) {
	*f = append(*f, finding{check, "warning", text, fix})
}

func (f *findings) fail(check string, err error) {
	o := launcher.OutcomeOf(err)
	*f = append(*f, finding{check, "failed", o.Reason, o.Hint})
}

func (f findings) failed() bool {
	return slices.ContainsFunc(f, func(one finding) bool { return one.Result == "failed" })
}

func doctor(c *call) error {
	var f findings
	c.checkSetUp(&f)
	if setting.JSON.In(c.values) {
		_ = c.printJSON(f)
	} else {
		var rows [][]any
		for _, one := range f {
			if rows = append(rows, []any{one.Result, one.Check, one.Text}); one.Fix != "" {
				rows = append(rows, []any{"", "", "fix: " + one.Fix})
			}
		}
		show.Table(c.out, rows)
	}
	if f.failed() {
		return exitStatus(record.ExitOurFault)
	}
	return nil
}

func (c *call) checkSetUp(f *findings) {
	cl, err := c.cluster()
	if err := cmp.Or(c.badSettings, err); err != nil {
		f.fail("settings", err)
		return
	}
	f.ok("settings", "the backend is %s", cl.Name)

	here, _ := mpi.Find(mpi.Query{
		Wireup: "mpirun", Mpirun: setting.Mpirun.In(c.values), Dir: ".", Getenv: os.Getenv, Run: runHere,
	})
	if here.Mpirun.Path != "" {
		f.ok("MPI", "%s, at %s", here.Mpirun, here.Mpirun.Path)
	} else {
		f.warn("MPI", "there is no mpirun on the PATH; plain programs and MPICH's need none", "for Open MPI, load its module or install it (openmpi-bin)")
	}

	_, terms, _, err := c.survey()
	usable := slices.DeleteFunc(slices.Clone(terms.Hosts), func(h allocator.Host) bool { return !h.Usable })
	switch {
	case err != nil && launcher.OutcomeOf(err).Cause == allocator.Refused: // it answered, and does not know us
		f.fail("credentials", err)
	case err != nil:
		f.fail("manager", err)
	case len(terms.Hosts) == 0 && terms.Unbounded:
		f.ok("manager", "it answers, and does not show its hosts")
	case len(usable) == 0:
		f.fail("manager", usagef("no host can be used").Hintf("`mpiyarn hosts` shows the state of each"))
	default:
		f.ok("manager", "%d of %s can be used", len(usable), allocator.Count(len(terms.Hosts), "host"))
	}
	for _, h := range terms.Hosts {
		if why, refused := strings.CutPrefix(h.State, "unreachable: "); refused {
			f.fail("credentials", usagef("host %s: %s", h.Name, why).Hintf("`ssh %s true` must work without asking anything", h.Name))
		}
	}
	if !f.failed() {
		f.ok("credentials", "%s", cl.backend().credentials)
	}

	records, _ := c.records()
	if err := records.Check(); err != nil {
		f.fail("state folder", usagef("%v", err).Hintf("free some space there, or choose another folder with MPIYARN_STATE_DIR"))
	} else {
		f.ok("state folder", "%s can be written", records.Dir)
	}
	if l := surviveLogout(false); l.fix != "" {
		f.warn("logout", l.finding, l.fix)
	} else {
		f.ok("logout", "%s", l.finding)
	}
	if setting.Launch.In(c.values) && !f.failed() {
		c.checkHosts(f, max(len(usable), 1))
	}
}

// hostReport prints a rank's number, host, folder, limit on locked memory and mpirun.
const hostReport = `echo "$MPIYARN_RANK|$(sed -n "$((MPIYARN_RANK + 1))s/ .*//p" "$MPIYARN_HOSTFILE")|$PWD|$(ulimit -l)|` +
	`$(mpirun --version 2>&1 | grep -E 'Open MPI|OpenRTE|Version' | head -n 1)"`

// checkHosts runs a rank on each host. --torch makes the launcher test the network, as it does for an MPI.
func (c *call) checkHosts(f *findings, hosts int) {
	args := []string{"run", "-n", fmt.Sprint("1-", hosts), "--max-ranks-per-host=1", "--mpi=none", "--torch", "--progress=none", "--name=doctor", "--acquire-timeout=2m", "--time=1m"}
	for name, value := range c.flags.Only(conf.Cluster | conf.Global) {
		args = append(args, "--"+name+"="+value.Texts[0])
	}
	var words bytes.Buffer
	cmd := exec.Command("/proc/self/exe", append(args, "sh", "-c", hostReport)...)
	cmd.Stderr = &words
	out, err := cmd.Output()
	if err != nil {
		_, reason, _ := strings.Cut(words.String(), "mpiyarn: error: ")
		reason, fix, _ := strings.Cut(strings.TrimSpace(reason), "\nmpiyarn: hint: ")
		*f = append(*f, finding{"launch", "failed", cmp.Or(reason, err.Error()), fix})
		return
	}
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	slices.Sort(lines)
	f.ok("launch", "%s reach this host and the first of them, and are reached from here", allocator.Count(len(lines), "host"))
	dir, _ := os.Getwd()
	var first []string
	for _, line := range lines {
		parts := append(strings.SplitN(line, "|", 5), make([]string, 4)...)
		host, version, before := "host "+parts[1], cmp.Or(strings.Join(strings.Fields(parts[4]), " "), "no mpirun"), len(*f)
		if first == nil {
			first = []string{host, version}
		} else if version != first[1] {
			*f = append(*f, finding{host, "failed", fmt.Sprintf("it has %s, and %s has %s", version, first[0], first[1]), "put the same MPI first on the PATH there, or --exclude it"})
		}
		if parts[2] != dir {
			f.warn(host, "it cannot use "+dir, "work in a shared folder, or name the files that the program needs with --send")
		}
		if kib, err := strconv.Atoi(parts[3]); err == nil && kib < 1<<20 {
			f.warn(host, fmt.Sprintf("it allows %d KiB of locked memory, too little for InfiniBand", kib), "over TCP this does not matter; otherwise ask for memlock to be unlimited")
		}
		if len(*f) == before {
			f.ok(host, "%s; the folder is visible; locked memory is enough", version)
		}
	}
}
