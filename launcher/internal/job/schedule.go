package job

import (
	"slices"
	"strconv"
	"syscall"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/outcome"
)

// schedule starts the steps whose turn it is, and fits the allocation to the work.
func (j *Job) schedule() {
	j.giveBackVacated()
	for again := true; again && j.phase == Running; {
		for _, decision := range j.steps.queue.Plan(j.now) {
			j.carryOut(decision)
		}
		if j.request.Elastic {
			j.followDemand()
		}
		j.applyChanges()
		again = j.unblock()
	}
}

func (j *Job) carryOut(d allocator.Decision) {
	id, _ := strconv.Atoi(d.ID)
	s := j.steps.unfinished[id]
	j.detail(s, "%s step %d: %s", d.Action, id, d.Reason)
	switch d.Action {
	case allocator.Start:
		j.startAttempt(s, d.Slots)
	case allocator.Suspend, allocator.Resume:
		s.attempt.suspendedByQueue = d.Action == allocator.Suspend
		j.applySuspension(s)
	case allocator.Kill:
		s.attempt.requeue = j.spec.Policy.Preempt == allocator.Kill
		why := outcome.Failure(allocator.Preempted, "the step was ended because %s", d.Reason)
		why.Hint = retryHint
		j.stopAttempt(s, why, syscall.SIGTERM)
	}
}

// followDemand has an elastic job ask for what its steps could use, and give back the rest.
func (j *Job) followDemand() {
	queue, negotiator := j.steps.queue, j.allocation.negotiator
	negotiator.Resize(queue.Demand() + j.avoidedSlots())
	if queue.Demand() >= len(queue.Slots()) {
		return
	}
	for _, slot := range slices.Backward(queue.Slots()) {
		if c := j.allocation.containers[slot.Container]; j.canSpare(c) {
			negotiator.Release(c.ID)
		}
	}
}

// canSpare reports whether giving back a container would harm no step.
func (j *Job) canSpare(c *container) bool { return c.ranks == 0 && !j.keepsFolderOfOthers(c) }

// keepsFolderOfOthers reports whether a private folder would go with a container, in which those of others may work.
func (j *Job) keepsFolderOfOthers(c *container) bool {
	agentWouldLeave := len(c.agent.containers) == 1
	othersOnHost := len(j.allocation.onHost[c.Host]) > 1
	return agentWouldLeave && othersOnHost && c.agent.hasPrivateFolder
}

// unblock keeps steps from waiting for ever. If they wait while none runs, only a change
// to the allocation can help. It reports whether the queue has something new to plan with.
func (j *Job) unblock() bool {
	negotiator := j.allocation.negotiator
	if len(j.allocation.avoided) > 0 && j.onlySuspendedStepsAreLeft() { // they can resume nowhere else
		j.useAvoidedHosts()
		return true
	}
	if len(j.steps.running) > 0 || j.steps.queue.Demand() == 0 {
		_ = negotiator.Need(0, j.now) // what the job began with is possible
		return false
	}
	settled := j.allocationIsSettled()
	if len(j.allocation.avoided) > 0 && (settled || j.request.Elastic) {
		j.useAvoidedHosts()
		return true
	}
	if !settled {
		return j.request.Elastic && j.awaitGrowth()
	}
	refused := false
	for _, s := range j.allSteps() {
		if !s.held && !j.steps.queue.Fits(s.run) {
			j.stopStep(s, outcome.Of(refuseLayout(s.spec)), syscall.SIGTERM)
			refused = true
		}
	}
	return refused
}

// onlySuspendedStepsAreLeft reports whether some steps have attempts, and the queue has suspended them all.
func (j *Job) onlySuspendedStepsAreLeft() bool {
	for _, s := range j.steps.running {
		if !s.attempt.suspendedByQueue {
			return false
		}
	}
	return len(j.steps.running) > 0
}

// allocationIsSettled reports whether the job has all that it wants, ready for use.
func (j *Job) allocationIsSettled() bool {
	acquired, needed := j.allocation.negotiator.Progress()
	if acquired < needed || len(j.allocation.vacating) > 0 {
		return false
	}
	for _, a := range j.allocation.agents {
		if a.state != agentUp {
			return false
		}
	}
	return true
}

// awaitGrowth tells the negotiator how far an elastic job must grow before any more of it
// can run, so that --acquire-timeout applies. It refuses a step that the hosts that are
// left cannot hold, and reports whether it did.
func (j *Job) awaitGrowth() bool {
	var next *step
	for _, s := range j.allSteps() {
		tooWide := !s.held && widthOf(s.run) > len(j.steps.queue.Slots())
		if tooWide && (next == nil || widthOf(s.run) < widthOf(next.run)) {
			next = s
		}
	}
	if next == nil {
		return false
	}
	err := j.allocation.negotiator.Need(widthOf(next.run), j.now)
	if err != nil {
		const words = "needs %d slots at once, which the job can no longer have: %v"
		j.stopStep(next, outcome.Of(refuse(next.spec, words, widthOf(next.run), err)), syscall.SIGTERM)
	}
	return err != nil
}
