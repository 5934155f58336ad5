package launcher

import (
	"maps"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/referee"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
)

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
	o := l.referee.Outcome()
	if o.Cause == "" && l.referee.Alone() {
		l.job.noteOnce(l.task, "warning: no rank connected to the others; if the program called MPI_Init, each ran as a job of its own")
	}
	return o
}

func (l *launch) handle(e event, now time.Time) {
	switch m := e.from; {
	case e.lost || e.terminating:
		var gone []int
		if e.lost {
			m.done, gone = true, m.ranks
		}
		if l.referee.Lose(gone, unexplained, now); l.culprit == nil {
			l.culprit = m
		}
	case m != nil:
		l.hear(m, e.message, now)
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
		m.Text = wire.Text(mpi.Tidy(string(m.Text), l.table))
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
