package launcher

import (
	"context"
	"io"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// allocation is the job's side of the dealings with the manager.
type allocation struct {
	opening    bool
	session    allocator.Session
	negotiator *allocator.Negotiator
	request    allocator.Request
	terms      allocator.Terms
	// size is the job's ranks once it is ready; for an elastic job, the most that it may have.
	size int

	due, exchanging, broken bool
	exchanged               chan struct{}
	stopExchange            context.CancelFunc
	timer                   *time.Timer
	needs                   record.Event

	holdings map[string]*holding
	onHost   map[string][]*holding
	agents   map[string]*agentLink
	mourned  int // agents that are gone, for a reason that the manager has yet to give
	leaving  *sync.WaitGroup
	closers  []io.Closer
}

func newAllocation() allocation {
	return allocation{holdings: map[string]*holding{}, onHost: map[string][]*holding{}, agents: map[string]*agentLink{}, leaving: &sync.WaitGroup{}}
}

// open checks the request and makes the job known to the manager, in the background.
func (j *job) open(backend allocator.Backend) {
	j.opening = true
	go func() {
		req, terms, session, err := j.openSession(backend)
		j.post(func() {
			if j.opening = false; err != nil {
				j.fail(err)
				return
			}
			j.request, j.terms, j.session, j.due = req, terms, session, true
			j.negotiator = allocator.NewNegotiator(req, terms, rand.Uint64(), time.Now())
			j.enter(record.Acquiring)
		})
	}()
}

func (j *job) openSession(backend allocator.Backend) (req allocator.Request, terms allocator.Terms, session allocator.Session, err error) {
	if terms, err = backend.Terms(j.ctx, j.spec.Request); err != nil {
		return req, terms, nil, err
	}
	req, notes, err := allocator.Fit(j.spec.Request, terms)
	if err == nil && j.spec.Order != nil && len(j.spec.After) == 0 {
		err = j.checkOrder(j.spec.Order, req)
	}
	if err != nil {
		return req, terms, nil, err
	}
	debug.SetGCPercent(heapGrowth(req))
	j.add(nil, record.Event{Kind: record.Requested, Text: req.String()})
	for _, note := range notes {
		j.note(nil, "%s", note)
	}
	if err := j.awaitOthers(req); err != nil {
		return req, terms, nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return req, terms, nil, err
	}
	session, err = backend.Open(j.ctx, allocator.Job{
		ID: j.spec.Job.ID, Request: req, Binary: self, Keys: j.keys.ForAgents, Heartbeat: j.spec.Heartbeat, StartTimeout: j.spec.StartTimeout,
		Wake: func() { j.post(func() { j.due = true }) }, Collect: j.collect,
		Remember: func(handle string) {
			j.add(nil, record.Event{Kind: record.Handle, Text: handle})
			j.flush()
		},
	})
	return req, terms, session, err
}

// heapGrowth is in percent. A small job's heap is mostly output passing through,
// which is not worth collecting often; a large one's must fit on a login node.
func heapGrowth(req allocator.Request) int {
	_, ranks := req.Ranks()
	return min(max(25_000/max(req.Containers(ranks), 1), 50), 400)
}

// awaitOthers waits for the jobs of --after to succeed.
func (j *job) awaitOthers(req allocator.Request) error {
	_, ranks := req.Ranks()
	for _, id := range j.spec.After {
		j.add(nil, record.Event{Kind: record.Needs, Needed: req.Containers(ranks), Ranks: ranks, Text: "waiting for job " + id + " to succeed"})
		for other := j.spec.Records.Follow(id); other.Status.State != record.Succeeded; {
			if _, err := other.Read(); err != nil {
				return allocator.Errorf(record.Dependency, "%v", err)
			}
			if s := other.Status; s.State == record.Succeeded {
				break
			} else if s.State.Ended() {
				return allocator.Errorf(record.Dependency, "job %s did not succeed: %s", id, s.Reason)
			}
			select {
			case <-j.ctx.Done():
				return j.ctx.Err()
			case <-time.After(2 * watchPeriod):
			}
		}
	}
	return nil
}

func (j *job) collect(ctx context.Context, stream io.ReadWriteCloser) ([]byte, error) {
	link, hello, err := wire.Connect(ctx, stream, j.keys, j.spec.Heartbeat)
	if err != nil {
		return nil, err
	}
	go func() {
		for err := error(nil); err == nil; _, err = link.Receive() {
		}
	}()
	j.post(func() { j.closers = append(j.closers, stream) })
	return hello.Handover, nil
}

// negotiate acts on the negotiator's decisions, and calls the manager when that is due.
func (j *job) negotiate(now time.Time) {
	n := j.negotiator
	if n == nil {
		return
	}
	if j.due && !j.exchanging && !j.broken && !j.finished() {
		if plan, err := n.Plan(now); err != nil {
			j.broken = true
			j.fail(err)
		} else {
			plan.Waiting = plan.Waiting || j.mourned > 0
			j.exchange(plan)
		}
	}
	isReady := j.size == 0 && j.outcome == nil && j.mourned == 0 && n.Ready(now)
	j.applyChanges()
	if isReady {
		if j.size = len(j.queue.Slots()); j.request.Elastic {
			_, j.size = j.request.Ranks()
		}
		j.ready()
	}
}

func (j *job) exchange(plan allocator.Plan) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	j.due, j.exchanging, j.exchanged, j.stopExchange = false, true, done, cancel
	if j.timer != nil {
		j.timer.Stop()
	}
	go func() {
		defer cancel()
		news, err := j.session.Exchange(ctx, plan)
		close(done)
		j.post(func() {
			if j.exchanging = false; err != nil {
				j.broken = true
				j.fail(err)
				j.explainAll(OutcomeOf(err))
				return
			}
			j.negotiator.Observe(news, time.Now())
			j.timer = j.after(news.Next, func() { j.due = true })
		})
	}()
}

func (j *job) applyChanges() {
	for changes := j.negotiator.Changes(); len(changes) > 0; changes = j.negotiator.Changes() {
		j.recordNeeds() // first, so that nobody sees more acquired than needed
		var fresh []*agentLink
		for _, c := range changes {
			switch c.Kind {
			case allocator.Assigned:
				fresh = append(fresh, j.assign(c.Container)...)
			case allocator.Removed:
				j.remove(c)
			case allocator.Warned:
				j.vacate(j.holdings[c.Container.ID], c.Text)
			case allocator.Noticed:
				j.note(nil, "%s", c.Text)
			case allocator.Decided:
				j.detail(nil, "%s", c.Text)
			}
		}
		j.startAgents(fresh)
	}
	j.recordNeeds()
}

func (j *job) recordNeeds() {
	if j.outcome != nil {
		return
	}
	e := record.Event{Kind: record.Needs, Ranks: j.negotiator.Ranks(), Text: j.negotiator.Waiting(time.Now())}
	if _, e.Needed = j.negotiator.Progress(); e != j.needs {
		j.needs = e
		j.add(nil, e)
	}
}

// release ends the agents, waits until they have cleaned up, and gives everything back.
func (j *job) release() {
	for _, a := range j.agents {
		j.dismiss(a)
	}
	j.leaving.Wait()
	if j.session != nil {
		j.closeSession()
	}
	for _, f := range j.inbox.Take() {
		f()
	}
	for _, c := range j.closers {
		c.Close()
	}
}

func (j *job) closeSession() {
	if j.exchanging {
		defer time.AfterFunc(time.Second, j.stopExchange).Stop()
		<-j.exchanged
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	state := j.outcome.State()
	err := j.session.Close(ctx, allocator.Outcome{Succeeded: state == record.Succeeded, Cancelled: state == record.Cancelled, Reason: j.outcome.Reason})
	if err != nil {
		j.note(nil, "could not give back the allocation, which the manager will take back by itself: %v", err)
	}
	j.detail(nil, "released the allocation")
}
