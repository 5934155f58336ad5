package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"syscall"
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

// A holding is a container of the job.
type holding struct {
	allocator.Container
	agent *agentLink
	cores []int
	gpus  []string
	ranks int // of running steps
	// vacating is why the container is being emptied for the manager.
	vacating string
}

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
	folders map[string]*folder // its private folders, by the folder here that each stands for
}

// assign returns the container's agent if that has yet to be started.
func (j *job) assign(c allocator.Container) (fresh []*agentLink) {
	a := j.agents[c.Agent]
	if a == nil {
		a = &agentLink{key: c.Agent, host: c.Host, explained: make(chan struct{}), members: map[int]*member{}, folders: map[string]*folder{}}
		j.agents[c.Agent], fresh = a, []*agentLink{a}
	}
	h := &holding{Container: c, agent: a}
	j.holdings[c.ID], a.holdings, j.onHost[c.Host] = h, append(a.holdings, h), append(j.onHost[c.Host], h)
	j.add(nil, record.Event{Kind: record.Granted, Container: c.ID, Host: c.Host, Slots: c.Slots})
	if a.link != nil && !a.mourned {
		j.offer(h)
	}
	return fresh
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

// offer gives a container's slots to the queue, with cores and GPUs that no other of ours has.
func (j *job) offer(h *holding) {
	hello, share := h.agent.hello, j.request.Shapes[h.Shape].PerRank
	var usedCores []int
	var usedGPUs []string
	for _, other := range j.onHost[h.Host] {
		usedCores, usedGPUs = append(usedCores, other.cores...), append(usedGPUs, other.gpus...)
	}
	h.cores = choose(hello.Cores, h.Cores, usedCores, h.Slots*share.CPUs)
	if h.gpus = choose(hello.GPUs, h.GPUs, usedGPUs, h.Slots*share.GPUs); len(hello.GPUs) == 0 {
		for _, n := range h.GPUs {
			h.gpus = append(h.gpus, strconv.Itoa(n))
		}
	}
	j.queue.AddSlots(h.Container, share)
	j.negotiator.Answered(h.ID)
}

// choose returns the items at the given places or, if none are given, the first n that are not used.
func choose[T comparable](all []T, places []int, used []T, n int) (chosen []T) {
	for i, item := range all {
		if len(chosen) < n && (slices.Contains(places, i) || places == nil && !slices.Contains(used, item)) {
			chosen = append(chosen, item)
		}
	}
	return chosen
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
			a.tellAll(event{terminating: a})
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
	a.tellAll(event{lost: a})
}

func (a *agentLink) tellAll(e event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range a.members {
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

func (j *job) remove(c allocator.Change) {
	h := j.holdings[c.Container.ID]
	a := h.agent
	other := func(x *holding) bool { return x == h }
	delete(j.holdings, h.ID)
	a.holdings, j.onHost[h.Host] = slices.DeleteFunc(a.holdings, other), slices.DeleteFunc(j.onHost[h.Host], other)
	j.queue.RemoveSlots(h.ID)
	if j.outcome == nil {
		j.add(nil, record.Event{Kind: record.Released, Container: h.ID, Host: h.Host, Slots: h.Slots, Text: c.Text})
	}
	if j.agents[a.key] != a {
		return
	}
	if c.Cause != "" && h.vacating == "" {
		if len(j.launches) == 0 && j.outcome == nil {
			j.note(nil, "lost a container on %s: %s", h.Host, c.Text)
		}
		j.explain(a, OutcomeOf(allocator.Errorf(c.Cause, "%s", c.Text)))
		j.bury(a, allocator.HostLost, c.Text) // the rest of the agent's
		if a.link != nil {
			a.link.Close()
		}
	} else if len(a.holdings) > 0 {
		return
	}
	j.dismiss(a)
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

// vacate answers a notice of preemption, so that ranks can save their state.
// An elastic job gives up whichever container costs it the least work.
func (j *job) vacate(h *holding, why string) {
	if h == nil {
		return
	}
	if j.size == 0 {
		j.bury(h.agent, allocator.Preempted, why)
		return
	}
	if j.request.Elastic {
		cost := map[*holding]time.Duration{}
		for t := range j.launches {
			for _, seat := range t.launch.seats {
				cost[seat.holding] += 1 + t.alarm.elapsed()
			}
		}
		for _, slot := range j.queue.Slots() {
			if other := j.holdings[slot.Container]; h.vacating != "" || cost[other] < cost[h] {
				h = other
			}
		}
	}
	h.vacating, j.vacated = why, append(j.vacated, h)
	j.queue.RemoveSlots(h.ID)
	j.note(nil, "giving back a container on %s: %s", h.Host, why)
	for t := range j.launches {
		if rank := t.launch.rankIn(h); rank >= 0 {
			reason := fmt.Sprintf("the container of rank %d on host %s was preempted: %s", rank, h.Host, why)
			t.launch.stop(OutcomeOf(allocator.Errorf(allocator.Preempted, "%s", reason).Hintf(retryHint)), syscall.SIGTERM)
		}
	}
}

const retryHint = "with --retries, the step runs again in new containers"

// fateOf words the loss of an agent whose first rank is given.
func fateOf(a *agentLink, rank int) record.Outcome {
	<-a.explained
	o := a.fate
	form := map[allocator.Cause]string{
		allocator.OutOfMemory:   "the manager killed the container of rank %d on host %s: %s",
		allocator.Preempted:     "the container of rank %d on host %s was preempted: %s",
		allocator.HostLost:      "lost rank %d with its host %s: %s",
		allocator.ContainerLost: "lost the container of rank %d on host %s: %s",
	}[o.Cause]
	if form != "" {
		o.Reason = fmt.Sprintf(form, rank, a.host, o.Reason)
		o.Hint = cmp.Or(map[allocator.Cause]string{allocator.OutOfMemory: "ask for more with --memory"}[o.Cause], retryHint)
	}
	return o
}
