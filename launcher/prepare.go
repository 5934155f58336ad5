package launcher

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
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
	if err := cmp.Or(l.output.createLogs(), l.checkCores()); err != nil {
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

func (l *launch) checkCores() error {
	for rank, s := range l.seats {
		if l.step.BindCore && len(l.coresOf(s)) < s.slot.Size.CPUs {
			return allocator.Errorf(allocator.Refused, "--bind core has no core left for rank %d: the job may use %s on host %s",
				rank, allocator.Count(len(s.member.agent.hello.Cores), "core"), s.slot.Host).Hintf("run fewer ranks on a host, or leave out --bind")
		}
	}
	return nil
}

// share returns the part of a container's items that belongs to one of its slots.
func share[T any](items []T, index, each int) []T {
	return items[min(index*each, len(items)):min((index+1)*each, len(items))]
}

func (l *launch) coresOf(s seat) []int { return share(s.holding.cores, s.slot.Index, s.slot.Size.CPUs) }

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
			Hint: "check its name and the PATH; a program in this folder is ./" + filepath.Base(h.commands[a.Missing[0]][0]),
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

// begin gives each agent what its ranks share, and starts mpirun if there is one.
func (l *launch) begin() {
	w, order, size := l.world, l.task.order, len(l.seats)
	common := wire.Setup{
		Hostfile: l.table.String(), Finding: w.Finding, Size: size, Window: l.output.window, Stdin: order.Stdin,
		Watch: w.Library.Family == "" && l.step.MPI != mpi.None && size > 1,
	}
	if l.step.LogPattern == "" && l.step.LogFile == "" {
		common.Terminal, common.Prompt = order.Terminal, !l.step.Label
	}
	how := describe(w.Finding)
	if w.Mpirun.Path == "" && w.Family.SpeaksPMI() {
		common.Mapping, how = w.Mapping(), how+", wired up directly"
	}
	l.job.detail(l.task, "the hosts are ready, with %s", how)
	env := []string{"MPIYARN_JOB_ID=" + l.job.spec.Job.ID, "MPIYARN_SIZE=" + strconv.Itoa(size), "MPIYARN_ATTEMPT=" + strconv.Itoa(l.attempt)}
	if l.step.Line > 0 {
		env = append(env, "MPIYARN_LINE="+strconv.Itoa(l.step.Line))
	}
	for _, h := range l.hosts {
		setup := common
		setup.Dir, setup.Commands, setup.Own = wire.Text(h.dir), h.commands, h.own
		setup.Env = slices.Concat(h.env, env, w.Env(h.members[0].agent.hello.Shm, h.route.Interface, h.route.Address))
		for _, m := range h.members {
			own := setup
			own.Local = len(m.ranks)
			m.send(wire.Message{Kind: wire.Prepare, Setup: &own})
		}
	}
	if w.Mpirun.Path == "" {
		return
	}
	head := l.hosts[0]
	dir, sameDir := l.dirOn(head), 1
	if slices.ContainsFunc(l.hosts, func(h *host) bool { return h.dir != head.dir }) {
		sameDir = 0
	}
	argv := w.Command(dir+"/hosts", dir+"/ssh", []string{"/bin/sh", "-c", `. "$MPIYARN_PLACE/rank"`})
	head.members[0].send(wire.Message{Kind: wire.Mpirun, Words: argv, Text: wire.Text(w.Hostfile()), Code: sameDir})
}

// dirOn returns the launch's folder in the host's first agent.
func (l *launch) dirOn(h *host) string {
	return filepath.Join(h.members[0].agent.hello.Dir, strconv.Itoa(l.id))
}

// localize turns paths of mpirun's host into those of another, where its MPI or its folders lie elsewhere.
func (l *launch) localize(h *host) *strings.Replacer {
	head := l.hosts[0]
	pairs := []string{l.dirOn(head), l.dirOn(h), head.members[0].agent.hello.Shm, h.members[0].agent.hello.Shm}
	if head.folder != nil && h.folder != nil {
		pairs = append(pairs, head.dir, h.dir)
	}
	if from := filepath.Join(head.finding.Mpirun.Path, "../.."); strings.Count(from, "/") > 1 {
		pairs = append(pairs, from, filepath.Join(h.finding.Mpirun.Path, "../.."))
	}
	return strings.NewReplacer(pairs...)
}

func (l *launch) startDaemon(args []string) {
	i, command, ok := mpi.ParseRemote(args)
	if !ok || i >= len(l.hosts) || l.referee.Stopping() {
		return
	}
	h := l.hosts[i]
	var ranks []wire.Rank
	for _, rank := range h.ranks {
		ranks = append(ranks, wire.Rank{Rank: rank})
	}
	h.members[0].send(wire.Message{Kind: wire.Daemon, Text: wire.Text(l.localize(h).Replace(command)), Ranks: ranks})
}

// rank returns what is particular to one rank.
func (l *launch) rank(rank int) wire.Rank {
	s := l.seats[rank]
	h, asked := s.member.host, l.step.Programs[s.program].Shape.PerRank
	r := wire.Rank{Rank: rank, Command: s.program}
	if added := l.added[rank]; added != nil {
		local := l.localize(h)
		for _, entry := range added {
			r.Env = append(r.Env, local.Replace(entry))
		}
		delete(l.added, rank)
	}
	set := func(value any, names ...string) {
		for _, name := range names {
			r.Env = append(r.Env, fmt.Sprint(name, "=", value))
		}
	}
	set(rank, "MPIYARN_RANK")
	set(s.local, "MPIYARN_LOCAL_RANK")
	set(len(h.ranks), "MPIYARN_LOCAL_SIZE")
	set(s.holding.ID, "MPIYARN_CONTAINER_ID")
	if environ.Get(h.env, "OMP_NUM_THREADS") == "" {
		set(cmp.Or(asked.CPUs, s.slot.Size.CPUs), "OMP_NUM_THREADS")
	}
	if l.step.Torch {
		r.Env = append(r.Env, l.torch...)
		set(rank, "RANK")
		set(len(l.seats), "WORLD_SIZE")
		set(s.local, "LOCAL_RANK")
		set(len(h.ranks), "LOCAL_WORLD_SIZE")
		if environ.Get(h.env, "GLOO_SOCKET_IFNAME") == "" {
			set(h.route.Interface, "GLOO_SOCKET_IFNAME")
		}
	}
	if len(s.holding.gpus) > 0 {
		var gpus []string
		for _, other := range h.ranks {
			if o := l.seats[other]; other == rank || !l.step.BindGPU {
				gpus = append(gpus, share(o.holding.gpus, o.slot.Index, o.slot.Size.GPUs)...)
			}
		}
		set(strings.Join(gpus, ","), "CUDA_VISIBLE_DEVICES")
	}
	if l.world.Family.SpeaksPMI() && l.world.Mpirun.Path != "" {
		r.Relay = l.dirOn(h)
	} else if l.world.Family.SpeaksPMI() {
		set(rank, "PMI_RANK")
		set(len(l.seats), "PMI_SIZE")
		set(s.local, "MPI_LOCALRANKID")
		set(len(h.ranks), "MPI_LOCALNRANKS")
	}
	if l.step.BindCore {
		r.Cores = l.coresOf(s)
	}
	if !l.job.terms.Polices {
		r.MemoryMiB = cmp.Or(asked.MemoryMiB, s.slot.Size.MemoryMiB)
	}
	return r
}
