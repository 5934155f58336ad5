package launcher

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

type order struct {
	*Order
	peer    *peer // nil if the job is detached
	tasks   []*task
	left    int
	failed  int
	stopped *record.Outcome
}

// runOf says what a step asks of the queue.
func runOf(step *Step, size int) allocator.Run {
	r := allocator.Run{MaxRanksPerHost: step.MaxRanksPerHost, Program: step.Programs[0].Argv[0], Estimate: step.Estimate, Limit: step.Limits.Time}
	for _, p := range step.Programs {
		if p.Shape.Max == 0 {
			p.Shape.Min, p.Shape.Max = size, size
		}
		r.Shapes = append(r.Shapes, p.Shape)
	}
	return r
}

// neverFits refuses a step that the job could not run even at its largest.
func neverFits(step *Step, req allocator.Request, size int) error {
	ranks := 0
	for _, s := range runOf(step, size).Shapes {
		ranks += s.Min
		if !slices.ContainsFunc(req.Shapes, func(has allocator.Shape) bool { return has.PerRank.Covers(s.PerRank) }) {
			return refuse(step, "asks for %s a rank, and the job's slots have %s", s.PerRank, req.Shapes[0].PerRank)
		}
	}
	if most := step.MaxRanksPerHost; req.Elastic && most > 0 && most < ranks && most < cmp.Or(req.MaxRanksPerHost, size) {
		return refuse(step, "has --max-ranks-per-host %d, and a job that grows packs its containers unless it has that flag too", most)
	}
	if ranks > size {
		return refuse(step, "needs %d slots, and the job has %d", ranks, size)
	}
	return nil
}

func refuse(step *Step, format string, args ...any) error {
	what := "the step "
	if step.Line > 0 {
		what = fmt.Sprintf("line %d ", step.Line)
	}
	return allocator.Errorf(allocator.Refused, what+format, args...).Hintf("ask for less in the step, or for more in the job")
}

// checkOrder refuses, before anything is acquired, what would fail afterwards.
func (j *job) checkOrder(o *Order, req allocator.Request) error {
	_, size := req.Ranks()
	for i := range o.Steps {
		if err := neverFits(&o.Steps[i], req, size); err != nil {
			return err
		}
		if _, err := j.resolve(j.ctx, &o.Steps[i]); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) submit(given *Order, p *peer) *order {
	o := &order{Order: given, peer: p, left: len(given.Steps)}
	if p != nil && p != j.owner {
		j.clients[p] = true
		j.recordSkipped(given)
	}
	var runs []allocator.Run
	for i := range given.Steps {
		step := &given.Steps[i]
		run, err := runOf(step, j.size), neverFits(step, j.request, j.size)
		run.ByShape = given == j.spec.Order && !given.Batch
		if err == nil && step.MaxRanksPerHost > 0 && len(j.queue.Slots()) == j.size && !j.queue.Fits(run) {
			err = refuse(step, "does not fit on the job's hosts with at most %s on each", allocator.Count(step.MaxRanksPerHost, "rank"))
		}
		if j.outcome != nil {
			err = Fail(cancelled("the job is ending"))
		}
		if err != nil {
			j.detail(nil, "refused a step: %v", err)
			j.orderEnded(o, OutcomeOf(err))
			return o
		}
		runs = append(runs, run)
	}
	for i, run := range runs {
		t := &task{id: len(j.tasks) + 1, step: &given.Steps[i], order: o, run: run}
		t.run.ID = strconv.Itoa(t.id)
		t.status = record.Step{ID: t.id, Program: filepath.Base(run.Program), Attempt: 1, Line: t.step.Line, Key: t.step.Key}
		for _, s := range run.Shapes {
			t.status.Ranks += s.Min
		}
		t.alarm = j.newAlarm(t.step.Limits, "step "+t.run.ID, func() []*task { return []*task{t} }, func(why record.Outcome) { j.stopTask(t, why, syscall.SIGTERM) })
		j.tasks, o.tasks = append(j.tasks, t), append(o.tasks, t)
		j.queue.Submit(t.run, time.Now())
		j.stepEnters(t, record.Pending)
	}
	if first := o.tasks[0]; given != j.spec.Order {
		j.after(time.Second, func() {
			if first.status.State == record.Pending && !given.Batch {
				j.note(first, "step %d is waiting for slots that other steps hold; `mpiyarn status` shows them", first.id)
			}
		})
	}
	return o
}

func (j *job) recordSkipped(o *Order) {
	if o != nil && len(o.Skipped) > 0 {
		j.add(nil, record.Event{Kind: record.Skipped, Text: strings.Join(o.Skipped, " ")})
	}
}

func (j *job) stopOrder(o *order, why record.Outcome, sig syscall.Signal) {
	if o == nil || o.stopped != nil {
		return
	}
	o.stopped = &why
	for _, t := range o.unfinished() {
		j.stopTask(t, why, sig)
	}
}

func (j *job) orderEnded(o *order, result record.Outcome) {
	if o.Order != j.spec.Order {
		o.peer.outbox.Put(Update{Done: true, Outcome: result})
		go func() {
			<-o.peer.gone
			j.post(func() { // a script may run very many steps
				delete(j.clients, o.peer)
				o.Env = nil
			})
		}()
		return
	}
	// A step that had already failed when the job was stopped is the first cause.
	if j.outcome != nil && result.Cause != "" {
		j.outcome = &result
	}
	j.stop(result, syscall.SIGTERM)
}
