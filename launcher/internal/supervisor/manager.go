package supervisor

import (
	"context"
	"fmt"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/job"
	"github.com/mpiyarn/mpiyarn/launcher/internal/loop"
	"github.com/mpiyarn/mpiyarn/launcher/internal/spec"
)

const (
	// CloseLimit is how long the manager has to take back the allocation.
	CloseLimit = 20 * time.Second
	// exchangeLimit is how long that waits for an exchange that is under way.
	exchangeLimit = time.Second
)

// manager is the state of the calls to the cluster's manager.
type manager struct {
	// job is what the backend is told, but for the request.
	job allocator.Job
	// questions is the context of the calls that come before the session, and interrupt ends it.
	questions context.Context
	interrupt context.CancelFunc

	session allocator.Session // nil until it is open
	// stopExchange cuts short the exchange that is under way, or is nil.
	stopExchange context.CancelFunc
	// afterExchange is waiting for that to end, or is nil.
	afterExchange func()
	closing       bool
}

func newManager(s *spec.Spec) manager {
	ctx, cancel := context.WithCancel(context.Background())
	return manager{
		job:       allocator.Job{ID: s.Job.ID, Heartbeat: s.Heartbeat, StartTimeout: s.StartTimeout},
		questions: ctx, interrupt: cancel,
	}
}

func (s *Supervisor) learnTerms(request allocator.Request) {
	s.inBackground(func() job.Event {
		terms, err := s.Cluster.Terms(s.manager.questions, request)
		return job.TermsLearned{Terms: terms, Err: err}
	})
}

func (s *Supervisor) checkDatasets(steps []spec.Step) {
	s.inBackground(func() job.Event {
		return job.DatasetsChecked{Err: s.shared.Stager.CheckDatasets(s.manager.questions, steps)}
	})
}

func (s *Supervisor) readDependency(id string) {
	s.inBackground(func() job.Event {
		state, reason, err := s.Record.StateOf(id)
		return job.DependencyRead{State: state, Reason: reason, Err: err}
	})
}

func (s *Supervisor) openSession(request allocator.Request) {
	known := s.manager.job
	known.Request = request
	known.Remember = s.remember
	known.Wake = func() { s.Loop.Post(func() { s.apply(job.ManagerHasNews{}) }) }
	var session allocator.Session
	loop.Call(s.Loop, func() (err error) {
		session, err = s.Cluster.Open(s.manager.questions, known)
		return err
	}, func(err error) {
		switch {
		case err != nil:
		case s.manager.closing: // the job has given up waiting for it
			s.Loop.Go(func() { _ = session.Close(context.Background(), allocator.Outcome{Cancelled: true}) })
		default:
			s.manager.session = session
		}
		s.apply(job.SessionOpened{Err: err})
	})
}

// remember runs in the background. It returns once a keeper could find the handle in the record.
func (s *Supervisor) remember(handle string) {
	s.Loop.Await(func(resume func()) {
		s.apply(job.HandleLearned{Handle: handle})
		s.journal.whenWritten(resume)
	})
}

func (s *Supervisor) exchange(plan allocator.Plan) {
	m := &s.manager
	ctx, cancel := context.WithCancel(context.Background())
	m.stopExchange = cancel
	session := m.session
	loop.Call(s.Loop, func() job.Event {
		news, err := session.Exchange(ctx, plan)
		return job.ManagerAnswered{News: news, Err: err}
	}, func(answer job.Event) {
		cancel()
		m.stopExchange = nil
		s.apply(answer)
		if m.afterExchange != nil {
			m.afterExchange()
		}
	})
}

func (s *Supervisor) closeSession(result allocator.Outcome) {
	m := &s.manager
	m.closing = true
	ctx, cancel := context.WithCancel(context.Background())
	stopTimer := s.Loop.After(CloseLimit, func() {
		cancel()
		s.apply(job.SessionClosed{Err: fmt.Errorf("it did not answer within %s", CloseLimit)})
	})
	session := m.session
	closeNow := func() {
		loop.Call(s.Loop, func() (err error) {
			if session != nil {
				err = session.Close(ctx, result)
			}
			s.Cluster.Close()
			return err
		}, func(err error) {
			stopTimer()
			cancel()
			s.apply(job.SessionClosed{Err: err})
		})
	}
	if m.stopExchange == nil {
		closeNow()
		return
	}
	m.afterExchange = closeNow
	s.Loop.After(exchangeLimit, m.stopExchange)
}
