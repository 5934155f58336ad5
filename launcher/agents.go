package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

const (
	// mourning is how long a manager has to say why it ended a container.
	mourning = 5 * time.Second
	// sweepLimit is how long an agent has to clean up.
	sweepLimit = 10 * time.Second
)

// An agentLink is the launcher's end of an agent.
type agentLink struct {
	key, host string
	holdings  []*holding
	abandon   context.CancelFunc
	link      *wire.Link // nil until it has answered
	hello     *wire.Hello
	mourned   bool

	// explained is closed once fate says why the agent is gone.
	explained chan struct{}
	fate      record.Outcome

	mu      sync.Mutex
	members map[int]*member // by launch
	lost    bool
	// landlord is set once it has a private folder, in which other agents' ranks may work.
	landlord atomic.Bool
}

func (j *job) startAgents(agents []*agentLink) {
	agents = slices.DeleteFunc(agents, func(a *agentLink) bool { return len(a.holdings) == 0 })
	if len(agents) == 0 || j.outcome != nil {
		return
	}
	var containers []allocator.Container
	for _, a := range agents {
		containers = append(containers, a.holdings[0].Container)
	}
	for i, dial := range j.session.Launch(containers) {
		a, limit := agents[i], j.spec.StartTimeout
		// A login has the same limit and knows better who did not answer, so it goes first.
		ctx, cancel := context.WithTimeoutCause(j.ctx, limit+time.Second, fmt.Errorf("its agent did not answer within %s", limit))
		a.abandon = cancel
		go func() {
			defer cancel()
			var link *wire.Link
			var hello *wire.Hello
			stream, err := dial(ctx)
			if err == nil {
				link, hello, err = wire.Connect(ctx, stream, j.keys, j.spec.Heartbeat)
			}
			j.post(func() { j.answered(a, link, hello, err) })
		}()
	}
}

func (j *job) answered(a *agentLink, link *wire.Link, hello *wire.Hello, err error) {
	if err != nil {
		if known, ok := errors.AsType[*allocator.Error](err); ok && known.Cause == allocator.Refused {
			j.fail(err)
		} else if j.outcome == nil {
			j.bury(a, allocator.ContainerLost, err.Error())
		}
		return
	}
	if j.agents[a.key] != a {
		link.Close()
		return
	}
	a.link, a.hello = link, hello
	for _, h := range a.holdings {
		j.offer(h)
	}
	go a.listen(j)
}

// listen hands each message to its launch, and tells them all when the agent is gone.
func (a *agentLink) listen(j *job) {
	for {
		m, err := a.link.Receive()
		if err != nil {
			a.link.Close()
			a.lose()
			j.post(func() { j.agentLost(a, errors.Is(err, wire.ErrSilent)) })
			return
		}
		if m.Kind == wire.Terminating {
			a.tellAll(event{terminating: true})
			j.post(func() { j.agentLost(a, false) })
			continue
		}
		a.mu.Lock()
		member := a.members[m.Step]
		a.mu.Unlock()
		if member != nil {
			member.receive(m)
		}
	}
}

func (a *agentLink) lose() {
	a.mu.Lock()
	a.lost = true
	a.mu.Unlock()
	a.tellAll(event{lost: true})
}

func (a *agentLink) tellAll(e event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range a.members {
		e.from = m
		m.launch.interrupt(e)
	}
}

func (j *job) agentLost(a *agentLink, silent bool) {
	if j.agents[a.key] != a || a.mourned {
		return
	}
	const died = "its agent was killed, or the connection to it broke"
	switch {
	case silent:
		j.bury(a, allocator.HostLost, fmt.Sprintf("it did not answer for %s", j.spec.Heartbeat))
	case !j.terms.Polices || j.broken:
		j.bury(a, allocator.ContainerLost, died)
	default:
		a.mourned, j.due = true, true
		j.mourned++
		for _, h := range a.holdings {
			j.queue.RemoveSlots(h.ID)
		}
		j.after(mourning, func() { j.bury(a, allocator.ContainerLost, died) })
	}
}

// bury fails all of an agent's containers.
func (j *job) bury(a *agentLink, cause allocator.Cause, why string) {
	for _, h := range a.holdings {
		j.negotiator.Fail(allocator.Ending{ID: h.ID, Cause: cause, Why: why}, time.Now())
		cause = allocator.HostLost // one failure is one mark against the host
	}
	j.due = true
}

func (j *job) explain(a *agentLink, fate record.Outcome) {
	if a.fate.Cause == "" {
		a.fate = fate
		close(a.explained)
	}
	if a.mourned {
		a.mourned = false
		j.mourned--
	}
}

// explainAll gives the end of the whole allocation as the reason for every agent that goes.
func (j *job) explainAll(fate record.Outcome) {
	for _, a := range j.agents {
		j.explain(a, fate)
	}
}

// dismiss asks an agent to clean up and leave.
func (j *job) dismiss(a *agentLink) {
	delete(j.agents, a.key)
	j.explain(a, cancelled("its container was given back"))
	if a.abandon != nil {
		a.abandon()
	}
	if a.link == nil {
		return
	}
	a.link.Send(wire.Message{Kind: wire.Quit})
	j.leaving.Go(func() {
		defer time.AfterFunc(sweepLimit, a.link.Close).Stop()
		<-a.link.Closed()
	})
}

const retryHint = "with --retries, the step runs again in new containers"

// lossOf words the end of a container as that of its first rank.
func lossOf(o record.Outcome, rank int, host string) record.Outcome {
	form := map[allocator.Cause]string{
		allocator.OutOfMemory:   "the manager killed the container of rank %d on host %s: %s",
		allocator.Preempted:     "the container of rank %d on host %s was preempted: %s",
		allocator.HostLost:      "lost rank %d with its host %s: %s",
		allocator.ContainerLost: "lost the container of rank %d on host %s: %s",
	}[o.Cause]
	if form != "" {
		o.Reason = fmt.Sprintf(form, rank, host, o.Reason)
		o.Hint = cmp.Or(map[allocator.Cause]string{allocator.OutOfMemory: "ask for more with --memory"}[o.Cause], retryHint)
	}
	return o
}
