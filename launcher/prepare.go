package launcher

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/hostfile"
	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
	"golang.org/x/sys/unix"
)

// gather calls f for all items at once. Its error is that of the first item that has one.
func gather[T, R any](items []T, f func(T) (R, error)) ([]R, error) {
	results, errs := make([]R, len(items)), make([]error, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { results[i], errs[i] = f(item) })
	}
	all.Wait()
	return results, cmp.Or(errs...)
}

func (l *launch) eachHost(f func(*host) error) error {
	_, err := gather(l.hosts, func(h *host) (struct{}, error) { return struct{}{}, f(h) })
	return err
}

var userName = sync.OnceValue(func() string {
	if u, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil {
		return u.Username
	}
	return os.Getenv("USER") // one that only the site's directory knows
})

// prepare finds out all that can go wrong before a rank has started.
func (l *launch) prepare() (err error) {
	go l.output.run()
	if err := cmp.Or(l.output.createLogs(), l.checkShares()); err != nil {
		return err
	}
	if l.data, err = l.job.resolve(l.ctx, l.step); err != nil {
		return err
	}
	envs := map[bool][]string{}
	for _, h := range l.hosts {
		hello := h.members[0].agent.hello
		if h.own = hello.User == userName(); hello.User == "" { // ids may differ between hosts, so names come first
			h.own = hello.UID == os.Getuid()
		}
		if envs[h.own] == nil {
			var withheld []string
			if envs[h.own], withheld = environ.Select(l.task.order.Env, l.step.Env, h.own); len(withheld) > 0 {
				l.job.detail(l.task, "ranks on %s run as user %s, so these variables are withheld unless --env names them: %s",
					h.name, cmp.Or(hello.User, strconv.Itoa(hello.UID)), strings.Join(withheld, " "))
			}
		}
		h.env = slices.Clip(envs[h.own])
		for _, p := range l.step.Programs {
			h.commands = append(h.commands, slices.Clone(p.Argv))
		}
	}
	if err := l.settleIn(); err != nil {
		return err
	}
	if err := l.agree(); err != nil {
		return err
	}
	return l.chooseNetwork()
}

func (l *launch) inspect(h *host) (*wire.Answer, error) {
	wireup := l.step.Wireup
	if wireup == "auto" && len(l.step.MpirunArgs) > 0 {
		wireup = "mpirun"
	}
	return h.members[0].ask(l.ctx, wire.Inspect, &wire.Inquiry{
		Dir: wire.Text(h.dir), Commands: h.commands, Env: h.env, Writable: !h.own && unix.Access(l.step.Dir, unix.W_OK) == nil,
		Family: l.step.MPI, Mpirun: wire.Text(l.step.Mpirun), Wireup: wireup,
	})
}

// accept keeps a host's finding, or says why the step cannot run there.
func (h *host) accept(a *wire.Answer) error {
	switch {
	case a.DirFault != "":
		return fmt.Errorf("host %s cannot use the folder %s: %s", h.name, h.dir, a.DirFault)
	case len(a.Missing) > 0:
		return Fail(record.Outcome{
			Code: 127, Cause: record.NotRunnable, Reason: fmt.Sprintf("%s was not found on host %s, or may not be run there", h.commands[a.Missing[0]][0], h.name),
			Hint: "check its name, and your PATH",
		})
	case a.Error != nil:
		return allocator.Errorf(record.WrongMPI, "on host %s, %s", h.name, a.Error.Reason).Hintf("%s", a.Error.Fix)
	}
	h.finding = a.Finding
	return nil
}

func describe(f mpi.Finding) string {
	switch {
	case f.Mpirun.Path != "":
		return f.Mpirun.String()
	case f.Library.Family != "":
		return f.Library.String()
	}
	return f.Family.String()
}

// agree checks that all hosts have the same MPI, and describes the world to it.
func (l *launch) agree() error {
	head := l.hosts[0]
	if slices.ContainsFunc(l.hosts, func(h *host) bool { return h.finding.Family.SpeaksPMI() && h.finding.Mpirun.Path == "" }) {
		for _, h := range l.hosts { // one host without an mpirun makes all do without
			if h.finding.Family.SpeaksPMI() {
				h.finding.Mpirun = mpi.Mpirun{}
			}
		}
	}
	w := mpi.World{Finding: head.finding, Args: l.step.MpirunArgs, Plain: true, Getenv: func(name string) string { return environ.Get(head.env, name) }}
	for _, h := range l.hosts {
		a, b := describe(head.finding), describe(h.finding)
		if lib, other := head.finding.Library, h.finding.Library; a == b && lib.Path != "" && other.Path != "" {
			a, b = lib.String(), other.String()
		}
		if a != b {
			return allocator.Errorf(record.WrongMPI, "host %s has %s, but host %s has %s", head.name, a, h.name, b).
				Hintf("put one MPI first on the PATH of all hosts, or --exclude %s; a plain program needs only --mpi none", h.name)
		}
		hello := h.members[0].agent.hello
		w.Plain = w.Plain && hello.Plain
		w.Yield = w.Yield || len(h.members[0].ranks)*l.seats[h.ranks[0]].slot.Size.CPUs > len(hello.Cores) ||
			len(h.ranks) > len(hello.Cores) && slices.Equal(hello.Cores, h.members[len(h.members)-1].agent.hello.Cores)
	}
	hosts := make([][]string, len(l.step.Programs))
	for _, s := range l.seats {
		hosts[s.program] = append(hosts[s.program], s.slot.Host)
	}
	for _, names := range hosts {
		w.Parts = append(w.Parts, hostfile.Group(names))
	}
	l.world = w
	return nil
}
