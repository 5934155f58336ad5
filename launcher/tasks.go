package launcher

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// steps is the job's work.
type steps struct {
	queue    *allocator.Queue
	tasks    []*task // by id, from 1
	launches map[*task]bool
	launched int
	clients  map[*peer]bool // those with an order
	vacated  []*holding
}

func newSteps(policy allocator.Policy) steps {
	return steps{queue: allocator.NewQueue(policy), launches: map[*task]bool{}, clients: map[*peer]bool{}}
}

// A task is a step, over all its attempts.
type task struct {
	id     int
	step   *Step
	order  *order
	run    allocator.Run
	status record.Step
	alarm  *alarm
	launch *launch

	failures, losses            int
	pausedByUser, pausedByQueue bool
	requeue                     bool
	stopped                     *record.Outcome
}

func unfinished(tasks []*task) []*task {
	return slices.DeleteFunc(slices.Clone(tasks), func(t *task) bool { return t.status.State.Ended() })
}

func (j *job) unfinished() []*task { return unfinished(j.tasks) }

func (o *order) unfinished() []*task {
	if o == nil {
		return nil
	}
	return unfinished(o.tasks)
}

func signalAll(tasks []*task, sig syscall.Signal) {
	for _, t := range tasks {
		if t.launch != nil {
			t.launch.inbox.Put(event{signal: sig})
		}
	}
}

func killAll(tasks []*task) { signalAll(tasks, syscall.SIGKILL) }

func (j *job) stepEnters(t *task, state record.State) {
	now := time.Now().UTC().Truncate(time.Millisecond)
	switch t.status.State = state; {
	case state == record.Running && t.status.Started == nil:
		t.status.Started = &now
	case state.Ended():
		t.status.Ended = &now
	}
	status := t.status
	j.add(t, record.Event{Kind: record.Stepped, Step: &status})
	if t.order.Order == j.spec.Order && (state == record.Running || state == record.Suspended && t.pausedByUser) {
		j.enter(state)
	}
}

// schedule carries out the queue's decisions, and lets an elastic job follow its work.
func (j *job) schedule(now time.Time) {
	for _, d := range j.queue.Plan(now) {
		id, _ := strconv.Atoi(d.ID)
		t := j.tasks[id-1]
		j.detail(t, "%s step %d: %s", d.Action, id, d.Reason)
		switch d.Action {
		case allocator.Start:
			j.start(t, d.Slots)
		case allocator.Suspend, allocator.Resume:
			j.pause(t, &t.pausedByQueue, d.Action == allocator.Suspend)
		case allocator.Kill:
			t.requeue = j.spec.Policy.Preempt == allocator.Kill
			t.launch.stop(OutcomeOf(allocator.Errorf(allocator.Preempted, "the step was ended because %s", d.Reason).Hintf(retryHint)), syscall.SIGTERM)
		}
	}
	j.vacated = slices.DeleteFunc(j.vacated, func(h *holding) bool {
		if h.ranks > 0 {
			return false
		}
		j.negotiator.Fail(allocator.Ending{ID: h.ID, Cause: allocator.Preempted, Why: h.vacating}, now)
		j.due = true
		return true
	})
	if j.request.Elastic {
		j.follow(j.queue.Demand())
	}
	j.applyChanges()
}

func (j *job) follow(demand int) {
	j.negotiator.Resize(demand)
	if demand >= len(j.queue.Slots()) {
		return
	}
	for _, slot := range slices.Backward(j.queue.Slots()) {
		h := j.holdings[slot.Container]
		// Steps in the host's other containers may be working in this agent's folder.
		if h.ranks == 0 && (len(j.onHost[h.Host]) == 1 || len(h.agent.holdings) > 1 || !h.agent.landlord.Load()) {
			j.negotiator.Release(h.ID)
		}
	}
}

func (j *job) start(t *task, slots []allocator.Slot) {
	j.launched++
	l := newLaunch(j, t, slots)
	t.launch, j.launches[t] = l, true
	t.status.Ranks, t.status.Hosts = len(slots), l.table
	t.alarm.run()
	j.stepEnters(t, record.Starting)
	go func() {
		o := l.run()
		j.post(func() { j.launchEnded(t, o) })
	}()
}

// pause sets one of a task's two reasons to be suspended. Its clock stops with it.
func (j *job) pause(t *task, reason *bool, paused bool) {
	was := t.pausedByUser || t.pausedByQueue
	if *reason = paused; t.launch == nil || was == (t.pausedByUser || t.pausedByQueue) {
		return
	}
	if paused {
		t.alarm.pause()
		signalAll([]*task{t}, syscall.SIGSTOP)
		j.stepEnters(t, record.Suspended)
	} else {
		t.alarm.run()
		signalAll([]*task{t}, syscall.SIGCONT)
		j.stepEnters(t, record.Running)
	}
}

func (j *job) stopTask(t *task, why record.Outcome, sig syscall.Signal) {
	if t.status.State.Ended() {
		return
	}
	if t.stopped = &why; t.launch != nil {
		t.launch.stop(why, sig)
		return
	}
	j.queue.Finish(t.run.ID, false, time.Now())
	j.taskEnded(t, why)
}

func (j *job) launchEnded(t *task, o record.Outcome) {
	for _, s := range t.launch.seats {
		s.holding.ranks--
	}
	t.launch, t.pausedByQueue = nil, false
	delete(j.launches, t)
	t.alarm.pause()
	j.queue.Finish(t.run.ID, o.Cause == "", time.Now())
	again := t.runsAgain(o)
	if again && t.order.Piped && t.order.peer.input.spent.Load() {
		again, o.Hint = false, "it is not tried again, because its input came from a pipe; redirect that from a file"
	}
	if !again {
		j.taskEnded(t, o)
		return
	}
	t.status.Attempt++
	t.run.Retry, t.requeue = !t.requeue && t.order.Batch && (o.Cause == allocator.HostLost || o.Cause == allocator.ContainerLost), false
	j.note(t, "%s; trying again, as attempt %d", o.Reason, t.status.Attempt)
	j.queue.Submit(t.run, time.Now())
	j.stepEnters(t, record.Pending)
}

// runsAgain spends one of the task's retries, if it has one for that outcome.
func (t *task) runsAgain(o record.Outcome) bool {
	switch {
	case t.stopped != nil:
		return false
	case o.Cause == allocator.Preempted && t.requeue:
		return true
	case o.Cause == allocator.Preempted || o.Cause == allocator.HostLost: // not the program's fault
		t.losses++
		return t.step.Retries > 0 && t.losses <= max(10, 3*t.step.Retries)
	case slices.Contains([]allocator.Cause{"", allocator.Refused, allocator.Cancelled, allocator.TimeLimit, record.NotRunnable, record.MissingLib, record.WrongMPI}, o.Cause):
		return false
	}
	t.failures++
	return t.failures <= t.step.Retries
}

func (j *job) taskEnded(t *task, result record.Outcome) {
	if result.Hint == retryHint && t.step.Retries > 0 {
		result.Hint = ""
	}
	t.status.Outcome = new(result)
	j.stepEnters(t, result.State())
	o := t.order
	if result.Cause != "" {
		o.failed++
	}
	if o.left--; o.left > 0 {
		return
	}
	if o.Batch {
		result = record.Outcome{}
		if o.failed > 0 {
			result = *cmp.Or(o.stopped, &record.Outcome{Code: 1, Cause: record.StepsFailed, Reason: fmt.Sprintf("%d of %s failed", o.failed, allocator.Count(len(o.tasks), "line"))})
		}
	}
	j.orderEnded(o, result)
}
