package launcher

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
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

// A member is a launch's share of one agent.
type member struct {
	launch  *launch
	agent   *agentLink
	host    *host
	ranks   []int
	replies chan *wire.Answer
	done    bool
}

// An event is a message from a member, or something from outside.
type event struct {
	from    *member
	message wire.Message

	lost, terminating *agentLink
	stop              *record.Outcome
	signal            syscall.Signal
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

func (m *member) send(message wire.Message) {
	message.Step = m.launch.id
	m.agent.link.Send(message)
}

// receive runs on the agent's goroutine.
func (m *member) receive(message wire.Message) {
	switch message.Kind {
	case wire.Output, wire.Want:
		m.launch.output.receive(m, message)
	case wire.Reply:
		select {
		case m.replies <- message.Answer:
		default:
		}
	default:
		m.launch.inbox.Put(event{from: m, message: message})
	}
}

// ask sends a question and waits for its answer.
func (m *member) ask(ctx context.Context, kind wire.Kind, q *wire.Inquiry) (*wire.Answer, error) {
	m.send(wire.Message{Kind: kind, Inquiry: q})
	limit := m.launch.job.spec.StartTimeout
	select {
	case answer := <-m.replies:
		return answer, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(limit):
		return nil, allocator.Errorf(allocator.ContainerLost, "host %s did not answer within %s", m.host.name, limit).
			Hintf("a file system may be hanging there; if it is only slow, raise --start-timeout")
	}
}

func (l *launch) run() (o record.Outcome) {
	defer l.cancel()
	for _, m := range l.members {
		m.agent.mu.Lock()
		if m.agent.members[l.id] = m; m.agent.lost {
			l.interrupt(event{lost: m.agent})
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
		o = fateOf(l.culprit.agent, l.culprit.ranks[0])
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
		m := l.memberOf(e)
		switch {
		case o.Cause != "":
		case e.stop != nil:
			o = *e.stop
		case m != nil:
			o, l.culprit = unexplained, m
		}
		if e.lost != nil {
			m.done = true
		}
	}
	return o
}

func (l *launch) memberOf(e event) *member {
	for _, a := range []*agentLink{e.lost, e.terminating} {
		if a != nil {
			a.mu.Lock()
			defer a.mu.Unlock()
			return a.members[l.id]
		}
	}
	return nil
}

// watch starts the ranks and follows them to their end.
func (l *launch) watch() record.Outcome {
	rules := referee.Rules{Finding: l.world.Finding, Grace: l.step.Limits.Grace, StartTimeout: l.job.spec.StartTimeout}
	for _, s := range l.seats {
		rules.Hosts = append(rules.Hosts, s.slot.Host)
	}
	l.referee = referee.New(rules, time.Now())
	l.begin()
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for l.act(); !l.referee.Done(); l.act() {
		wake := l.referee.Deadline()
		if l.listensForSilence() {
			wake = l.output.lastHeard().Add(l.step.Silence)
		}
		if timer.Reset(time.Until(wake)); wake.IsZero() {
			timer.Stop()
		}
		select {
		case <-l.inbox.Ready():
			for _, e := range l.inbox.Take() {
				l.handle(e, time.Now())
			}
		case now := <-timer.C:
			if l.listensForSilence() && now.Sub(l.output.lastHeard()) >= l.step.Silence {
				l.referee.Stop(l.silence(), syscall.SIGTERM, time.Now())
			}
			if !l.suspended || l.referee.Stopping() {
				l.referee.Tick(now)
			}
		}
	}
	l.job.detail(l.task, "the ranks have ended")
	return l.referee.Outcome()
}

func (l *launch) listensForSilence() bool {
	return l.step.Silence > 0 && l.referee.Launched() && !l.referee.Stopping() && !l.suspended && l.referee.Deadline().IsZero()
}

func (l *launch) handle(e event, now time.Time) {
	switch m := l.memberOf(e); {
	case e.from != nil:
		l.hear(e.from, e.message, now)
	case m != nil:
		var gone []int
		if e.lost != nil {
			m.done, gone = true, m.ranks
		}
		if l.referee.Lose(gone, unexplained, now); l.culprit == nil {
			l.culprit = m
		}
	case e.stop != nil:
		l.stopped = e.stop
		l.referee.Stop(*e.stop, e.signal, now)
	case e.signal == syscall.SIGKILL:
		l.referee.Kill(now)
	case e.signal == syscall.SIGSTOP && l.referee.Stopping():
	default:
		if e.signal == syscall.SIGSTOP || e.signal == syscall.SIGCONT {
			l.suspended = e.signal == syscall.SIGSTOP
			l.output.touch()
		}
		l.broadcast(wire.Message{Kind: wire.Signal, Code: int(e.signal)})
	}
}

func (l *launch) hear(from *member, m wire.Message, now time.Time) {
	switch m.Kind {
	case wire.Remote:
		l.startDaemon(m.Words)
	case wire.Placed:
		l.added[m.Rank] = m.Words
	case wire.Said:
		m.Text = wire.Text(mpi.RealNames(string(m.Text), l.table))
		if !l.referee.Decided() {
			l.output.say([]byte(m.Text))
		}
	case wire.Barrier:
		if l.barrier == nil {
			l.barrier = map[string]wire.Text{}
		}
		maps.Copy(l.barrier, m.Keys)
		if l.atBarrier++; l.atBarrier == len(l.members) {
			l.broadcast(wire.Message{Kind: wire.Barrier, Keys: l.barrier})
			l.barrier, l.atBarrier = nil, 0
		}
	}
	l.referee.Hear(m, from.host.name, now)
}

func (l *launch) broadcast(m wire.Message) {
	m.Step = l.id
	frame := wire.Encode(m) // once: a barrier's keys grow with the job
	for _, member := range l.members {
		member.agent.link.SendFrame(frame)
	}
}

// act carries out the referee's decisions.
func (l *launch) act() {
	starts := map[*member][]wire.Rank{}
	flush := func() {
		for m, ranks := range starts {
			if m.send(wire.Message{Kind: wire.Start, Ranks: ranks}); l.suspended && !l.referee.Stopping() {
				m.send(wire.Message{Kind: wire.Signal, Code: int(syscall.SIGSTOP)})
			}
		}
		clear(starts)
	}
	for _, a := range l.referee.Actions() {
		if a.Kind == wire.Start {
			starts[l.seats[a.Rank].member] = append(starts[l.seats[a.Rank].member], l.rank(a.Rank))
			continue
		}
		switch flush(); {
		case a.Kind == wire.Release:
			l.seats[a.Rank].member.host.members[0].send(wire.Message{Kind: a.Kind, Rank: a.Rank, Code: a.Code})
		case a.Rank == referee.All:
			l.broadcast(wire.Message{Kind: a.Kind, Code: a.Code})
		default:
			l.seats[a.Rank].member.send(wire.Message{Kind: a.Kind, Code: a.Code, Ranks: []wire.Rank{{Rank: a.Rank}}})
		}
	}
	if flush(); l.referee.Launched() && !l.announced {
		l.announced = true
		l.members[0].send(wire.Message{Kind: wire.Release, Rank: wire.MpirunRank})
		l.output.touch()
		l.job.detail(l.task, "started %s", allocator.Count(len(l.seats), "rank"))
		l.job.post(func() {
			if l.task.status.State == record.Starting {
				l.job.stepEnters(l.task, record.Running)
			}
		})
		if l.task.order.Stdin {
			go l.feed(l.seats[0].member, l.task.order.peer)
		}
	}
}

// silence asks the agents what the silent ranks are doing.
func (l *launch) silence() record.Outcome {
	ctx, cancel := context.WithTimeout(l.ctx, 5*time.Second)
	defer cancel()
	var busy, idle []int
	answers, _ := gather(l.members, func(m *member) (*wire.Answer, error) { return m.ask(ctx, wire.Survey, nil) })
	for _, a := range slices.DeleteFunc(answers, func(a *wire.Answer) bool { return a == nil }) {
		busy = append(busy, a.Busy...)
		idle = append(idle, slices.DeleteFunc(a.Alive, func(rank int) bool { return slices.Contains(a.Busy, rank) })...)
	}
	return record.Outcome{
		Code: record.ExitTimeLimit, Cause: record.Silence,
		Reason: fmt.Sprintf("no rank printed for %s; ranks still there and using the CPU: %s; still there and idle: %s", l.step.Silence, rankList(busy), rankList(idle)),
		Hint:   "a rank that waits in an MPI call uses the CPU too; if the program is only quiet, raise --silence-timeout",
	}
}

// rankList words ranks as 0-3,7.
func rankList(ranks []int) string {
	slices.Sort(ranks)
	var parts []string
	for i, first := 0, 0; i < len(ranks); i++ {
		if i+1 < len(ranks) && ranks[i+1] == ranks[i]+1 {
			continue
		}
		if parts = append(parts, fmt.Sprint(ranks[first])); i > first {
			parts[len(parts)-1] += fmt.Sprint("-", ranks[i])
		}
		first = i + 1
	}
	if len(parts) == 0 {
		return "none"
	}
	return strings.Join(parts, ",")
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
				if m := cmp.Or(e.from, l.memberOf(e)); m != nil && !m.done && (e.lost != nil || e.message.Kind == wire.Finished) {
					if m.done, left = true, left-1; e.lost != nil && o.Cause == "" {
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
