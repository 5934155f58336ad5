package pool

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/allocator/internal/wanted"
	"github.com/mpiyarn/mpiyarn/hostfile"
)

const waitingPoll = 100 * time.Millisecond

type session struct {
	*backend
	job      allocator.Job
	key      string
	asks     wanted.Table
	held     map[string]grant // the ledger's copy is lost if this launcher is paused for too long
	reported map[string]bool  // failed hosts that the ledger knows of
	granted  int
	troubled bool
}

func (s *session) Exchange(ctx context.Context, plan allocator.Plan) (news allocator.News, err error) {
	s.asks.Update(plan)
	for _, id := range plan.Running {
		if g, ok := s.held[id]; ok {
			g.State, g.Due = running, time.Time{}
			s.held[id] = g
		}
	}
	for _, id := range plan.Release {
		delete(s.held, id)
		news.Ended = append(news.Ended, allocator.Ending{ID: id})
	}
	var fresh []grant
	var stuck error
	err = transact(ctx, s.options.StateFile, func(l *ledger) {
		now := time.Now()
		me := s.renew(l, now)
		if stuck = s.stateWants(l, me, now); stuck != nil || len(me.Wants) == 0 {
			return
		}
		var ahead int
		fresh, ahead = l.turn(me, now)
		for i := range fresh {
			s.granted++
			fresh[i].ID, fresh[i].State, fresh[i].Due = fmt.Sprint("c", s.granted), acquired, now.Add(2*s.job.StartTimeout+s.job.Heartbeat)
			l.setAside(&fresh[i])
			me.Grants, me.Wants, me.Hosts = append(me.Grants, fresh[i]), nil, nil
		}
		if len(fresh) > 0 && me.Started.IsZero() {
			me.Started = now
		} else if len(fresh) == 0 {
			news.Diagnosis = "other jobs are using the hosts"
			if ahead > 0 {
				news.Diagnosis += fmt.Sprintf(", and %d more came first", ahead)
			}
		}
		news.Hosts, news.Headroom = l.room().charge(s.hosts), &allocator.Resources{}
	})
	news.Next = min(time.Second, s.job.Heartbeat/4)
	if err != nil && len(s.held) > 0 && !plan.Waiting { // a full disk must not end a running job
		if !s.troubled {
			news.Notes = []string{fmt.Sprintf("%v; the job goes on, but others may take its slots", err)}
		}
		s.troubled = true
		return news, nil
	} else if err != nil {
		return news, err
	}
	for _, g := range fresh {
		s.held[g.ID] = g
		rack := s.hosts[slices.IndexFunc(s.hosts, func(h allocator.Host) bool { return h.Name == g.Host })].Rack
		c := allocator.Container{ID: g.ID, Host: g.Host, Rack: rack, Agent: g.Host, Priority: g.Priority, Size: g.Size, Cores: g.Cores, GPUs: g.GPUs}
		s.asks.Granted(c)
		news.Granted = append(news.Granted, c)
	}
	if len(s.asks.Asks()) > 0 {
		news.Next = waitingPoll
	}
	return news, stuck
}

// renew extends the job's lease, and makes the ledger agree with what the job holds.
func (s *session) renew(l *ledger, now time.Time) *entry {
	me := l.find(s.key)
	if me == nil {
		req := s.job.Request
		host, _ := os.Hostname()
		me = &entry{
			Key: s.key, Name: fmt.Sprintf("%s of %s@%s", s.job.ID, os.Getenv("USER"), host), Limit: req.Time.Seconds(),
			RanksPerContainer: req.RanksPerContainer, MaxRanksPerHost: req.MaxRanksPerHost, Prefer: req.Prefer,
		}
		for _, g := range s.held {
			me.Grants = append(me.Grants, g)
		}
		l.Jobs = append(l.Jobs, me)
	}
	// Slots stay ours for as long as agents may outlive us. Renewing now and then spares the disk.
	if me.Expires.Sub(now) < s.job.Heartbeat {
		me.Expires = now.Add(s.job.Heartbeat * 3 / 2)
	}
	l.end(me, released, func(g grant) bool { return s.held[g.ID].ID == "" })
	for i, g := range me.Grants {
		me.Grants[i] = s.held[g.ID]
	}
	return me
}

// stateWants writes down what the job waits for, and on which hosts. It skips
// those that other jobs found unhealthy, unless it cannot do without them.
func (s *session) stateWants(l *ledger, me *entry, now time.Time) error {
	req := s.job.Request
	var usable, healthy []allocator.Host
	s.mu.Lock()
	for _, h := range s.hosts {
		if err := s.failed[h.Name]; err != nil && !s.reported[h.Name] {
			s.reported[h.Name], l.Sick[h.Name] = true, sickness{now.Add(sickLeave), err.Error()}
		}
		if s.failed[h.Name] == nil && req.Allows(h) {
			if usable = append(usable, h); l.Sick[h.Name].Why == "" {
				healthy = append(healthy, h)
			}
		}
	}
	s.mu.Unlock()
	me.Wants, me.Hosts = nil, nil
	for _, ask := range s.asks.Asks() {
		w := want{ask.Priority, ask.Size, ask.Count, ask.Count}
		if shape := req.Shapes[0]; shape.Min < shape.Max {
			w.Least = min(max(req.Containers(shape.Min)-len(s.held), 1), ask.Count)
		}
		me.Wants = append(me.Wants, w)
	}
	if len(me.Wants) == 0 {
		return nil
	}
	req.Require, req.Prefer = nil, nil
	for _, hosts := range [][]allocator.Host{healthy, usable} {
		if _, _, err := allocator.Fit(req, allocator.Terms{Hosts: hosts}); err == nil {
			me.Hosts = slices.DeleteFunc(hosts, func(h allocator.Host) bool { return s.asks.Avoids(h.Name) })
			return nil
		}
	}
	me.Wants = nil
	return s.stranded()
}

func (s *session) Launch(containers []allocator.Container) (dials []allocator.Dial) {
	for _, c := range containers {
		host := s.options.Hosts[slices.IndexFunc(s.options.Hosts, func(h hostfile.Host) bool { return h.Name == c.Host })]
		dials = append(dials, func(ctx context.Context) (io.ReadWriteCloser, error) {
			l, err := s.startAgent(ctx, host)
			if err == nil {
				return &agentStream{login: l}, nil
			}
			if context.Cause(ctx) != context.Canceled { //nolint:errorlint // any other cause is the deadline's
				s.mu.Lock()
				s.failed[host.Name] = err
				s.mu.Unlock()
			}
			return nil, err
		})
	}
	return dials
}

func (s *session) startAgent(ctx context.Context, host hostfile.Host) (l *login, err error) {
	s.mu.Lock()
	l = s.logins[host.Name]
	delete(s.logins, host.Name)
	s.mu.Unlock()
	if l != nil && l.becomeAgent(ctx, s.job) == nil { // it may have gone stale while the job waited
		return l, nil
	}
	if l, err = logIn(ctx, host, s.job.StartTimeout); err != nil {
		return nil, err
	}
	return l, l.becomeAgent(ctx, s.job)
}

func (s *session) Close(ctx context.Context, outcome allocator.Outcome) error {
	s.mu.Lock()
	for _, l := range s.logins {
		l.Close()
	}
	s.mu.Unlock()
	state := finished
	if outcome.Cancelled {
		state = killed
	}
	return transact(ctx, s.options.StateFile, func(l *ledger) { l.leave(s.key, state) })
}
