package launcher

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/mpi"
)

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
		common.Name, common.Mapping, how = "mpiyarn_"+rand.Text(), w.Mapping(), how+", wired up directly"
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
		var frame wire.Frame // it is large, and mostly the same for a host's agents
		for _, m := range h.members {
			if setup.Local != len(m.ranks) {
				setup.Local = len(m.ranks)
				frame = wire.Encode(wire.Message{Kind: wire.Prepare, Step: l.id, Setup: &setup})
			}
			m.agent.link.SendFrame(frame)
		}
	}
	if w.Mpirun.Path != "" {
		l.startMpirun()
	}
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
		set(rank, "PMI_RANK", "MV2_COMM_WORLD_RANK")
		set(len(l.seats), "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
		set(s.local, "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK")
		set(len(h.ranks), "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE")
	}
	if l.step.BindCore {
		r.Cores = l.coresOf(s)
	}
	if !l.job.terms.Polices {
		r.MemoryMiB = cmp.Or(asked.MemoryMiB, s.slot.Size.MemoryMiB)
	}
	return r
}

// share returns the part of a container's items that belongs to one of its slots.
func share[T any](items []T, index, each int) []T {
	return items[min(index*each, len(items)):min((index+1)*each, len(items))]
}

func (l *launch) coresOf(s seat) []int { return share(s.holding.cores, s.slot.Index, s.slot.Size.CPUs) }

// checkShares refuses ranks that would have to do without their cores or GPUs.
func (l *launch) checkShares() error {
	for rank, s := range l.seats {
		if seen := len(s.member.agent.hello.GPUs); seen > 0 && len(share(s.holding.gpus, s.slot.Index, s.slot.Size.GPUs)) < s.slot.Size.GPUs {
			return allocator.Errorf(allocator.Refused, "no GPU is left for rank %d: the job was shown %s on host %s", rank, allocator.Count(seen, "GPU"), s.slot.Host).
				Hintf("run fewer ranks on a host, with --max-ranks-per-host")
		}
		if l.step.BindCore && len(l.coresOf(s)) < s.slot.Size.CPUs {
			return allocator.Errorf(allocator.Refused, "--bind core has no core left for rank %d: the job may use %s on host %s",
				rank, allocator.Count(len(s.member.agent.hello.Cores), "core"), s.slot.Host).Hintf("run fewer ranks on a host, or leave out --bind")
		}
	}
	return nil
}
