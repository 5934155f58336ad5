package launcher

import (
	"cmp"
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/hostfile"
	"github.com/mpiyarn/mpiyarn/launcher/internal/mailbox"
	"github.com/mpiyarn/mpiyarn/launcher/internal/referee"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
)

// A launch is one attempt at a step. It has a goroutine of its own.
type launch struct {
	job     *job
	task    *task
	step    *Step
	id      int
	attempt int
	inbox   *mailbox.Box[event]
	ctx     context.Context // ends if the launch is stopped or loses an agent
	cancel  context.CancelFunc

	seats   []seat // by rank
	table   hostfile.Table
	hosts   []*host
	members []*member
	world   mpi.World
	torch   []string
	output  *output
	data    resolved

	referee   *referee.Referee
	culprit   *member // whose loss is the cause
	added     map[int][]string
	barrier   map[string]wire.Text
	atBarrier int
	suspended bool
	stopped   *record.Outcome // why, if from outside; then a stalled reader may not hold it up
	announced bool
}

// A seat is one rank's place.
type seat struct {
	holding *holding
	slot    allocator.Slot
	member  *member
	program int
	local   int
}

// A host is a launch's share of one machine. Its first member runs the daemon and keeps the files.
type host struct {
	name    string
	ranks   []int
	members []*member

	own      bool // its agent runs as the user
	env      []string
	dir      string
	commands []wire.Texts
	finding  mpi.Finding
	route    wire.Route
	folder   *folder
}

// An event is news of a member, or a stop or a signal from outside.
type event struct {
	from              *member
	message           wire.Message
	lost, terminating bool

	stop   *record.Outcome
	signal syscall.Signal
}

func newLaunch(j *job, t *task, slots []allocator.Slot) *launch {
	l := &launch{job: j, task: t, step: t.step, id: j.launched, attempt: t.status.Attempt, inbox: mailbox.New[event](), added: map[int][]string{}}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	hosts, members := map[string]*host{}, map[*agentLink]*member{}
	var names []string
	program, next := 0, t.run.Shapes[0].Max
	for rank, slot := range slots {
		if rank == next {
			program++
			next += t.run.Shapes[program].Max
		}
		held := j.holdings[slot.Container]
		held.ranks++
		h := hosts[slot.Host]
		if h == nil {
			h = &host{name: slot.Host, dir: t.step.Dir}
			hosts[slot.Host], l.hosts = h, append(l.hosts, h)
		}
		m := members[held.agent]
		if m == nil {
			m = &member{launch: l, agent: held.agent, host: h, replies: make(chan *wire.Answer, 1)}
			members[held.agent], l.members, h.members = m, append(l.members, m), append(h.members, m)
		}
		l.seats = append(l.seats, seat{held, slot, m, program, len(h.ranks)})
		h.ranks, m.ranks, names = append(h.ranks, rank), append(m.ranks, rank), append(names, slot.Host)
	}
	l.table, l.output = hostfile.Group(names), newOutput(l)
	return l
}

func (l *launch) rankIn(h *holding) int {
	return slices.IndexFunc(l.seats, func(s seat) bool { return s.holding == h })
}

func (l *launch) interrupt(e event) {
	l.inbox.Put(e)
	l.cancel()
}

func (l *launch) stop(why record.Outcome, sig syscall.Signal) {
	l.interrupt(event{stop: &why, signal: sig})
}

func (l *launch) run() (o record.Outcome) {
	defer l.cancel()
	for _, m := range l.members {
		m.agent.mu.Lock()
		if m.agent.members[l.id] = m; m.agent.lost {
			l.interrupt(event{from: m, lost: true})
		}
		m.agent.mu.Unlock()
	}
	if err := l.prepare(); l.ctx.Err() != nil {
		o = l.interrupted()
	} else if err != nil {
		o = OutcomeOf(err)
	} else {
		o = l.watch()
	}
	o = l.finish(o)
	if l.culprit != nil && o.Cause == allocator.ContainerLost {
		<-l.culprit.agent.explained
		o = lossOf(l.culprit.agent.fate, l.culprit.ranks[0], l.culprit.host.name)
	}
	o = l.bringBack(o)
	for _, m := range l.members {
		m.agent.mu.Lock()
		delete(m.agent.members, l.id)
		m.agent.mu.Unlock()
	}
	return o
}

// unexplained stands for the loss of an agent until the manager has had its say.
var unexplained = record.Outcome{Cause: allocator.ContainerLost}

// interrupted returns why the launch was stopped before any rank had started.
func (l *launch) interrupted() (o record.Outcome) {
	for _, e := range l.inbox.Take() {
		switch {
		case o.Cause != "":
		case e.stop != nil:
			o = *e.stop
		case e.lost || e.terminating:
			o, l.culprit = unexplained, e.from
		}
		if e.lost {
			e.from.done = true
		}
	}
	return o
}

// finish has each agent end all that is left of the launch, and waits for the
// last output. A success whose output did not all arrive is none.
func (l *launch) finish(o record.Outcome) record.Outcome {
	l.broadcast(wire.Message{Kind: wire.Finish})
	left := len(slices.DeleteFunc(slices.Clone(l.members), func(m *member) bool { return m.done }))
	l.output.touch()
	ticks := time.NewTicker(time.Second)
	defer ticks.Stop()
	for closing := false; ; {
		if left == 0 && !closing {
			closing = true
			l.output.close()
		}
		var written <-chan struct{}
		if closing {
			written = l.output.done
		}
		select {
		case <-written:
			return o
		case <-l.inbox.Ready():
			for _, e := range l.inbox.Take() {
				l.stopped = cmp.Or(l.stopped, e.stop)
				if m := e.from; m != nil && !m.done && (e.lost || e.message.Kind == wire.Finished) {
					if m.done, left = true, left-1; e.lost && o.Cause == "" {
						o, l.culprit = unexplained, m
					}
				}
			}
		case <-ticks.C:
			if l.stopped != nil && l.output.stalledFor() > 2*time.Second {
				l.output.abandon()
				o = cmp.Or(o, *l.stopped)
			} else if left > 0 && time.Since(l.output.lastHeard()) > l.job.spec.StartTimeout {
				stuck := l.members[slices.IndexFunc(l.members, func(m *member) bool { return !m.done })]
				l.job.note(l.task, "host %s has not finished cleaning up; a process there may be stuck in the kernel", stuck.host.name)
				left = 0
			}
		}
	}
}
