package launcher

import (
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/record"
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

// assign returns the container's agent if that has yet to be started.
func (j *job) assign(c allocator.Container) (fresh []*agentLink) {
	a := j.agents[c.Agent]
	if a == nil {
		a = &agentLink{key: c.Agent, host: c.Host, explained: make(chan struct{}), members: map[int]*member{}}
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
			t.launch.stop(lossOf(OutcomeOf(allocator.Errorf(allocator.Preempted, "%s", why)), rank, h.Host), syscall.SIGTERM)
		}
	}
}
