package job

import (
	"slices"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/spec"
)

// A timer is a reason to act later. Its id is that of a step, an agent or a client.
type timer struct {
	kind timerKind
	id   int
}

type timerKind int

const (
	nextExchange     timerKind = iota
	nextDependency             // look at the job of --after again
	answerOverdue              // a job that stops gives up on the cluster's answer
	diagnosisOverdue           // the manager has not said why an agent is gone
	timeWarning                // --signal, of a step or, with id 0, of the job
	timeLimit                  // --time, likewise
	stillWaiting               // a step has waited long enough for its user to wonder
	orphansKill                // the steps of a client that is gone have had their grace
	scriptKill
	scriptOverdue // the script has outlasted KILL
	outputOverdue // a job that was told to stop gives up on its output
)

type setTimer struct {
	timer
	at time.Time
}

// timers are in the order of their times. There are few: most steps have none.
type timers []setTimer

// set starts a timer, or moves it.
func (ts *timers) set(t timer, at time.Time) {
	ts.stop(t)
	i := len(*ts)
	for i > 0 && (*ts)[i-1].at.After(at) {
		i--
	}
	*ts = slices.Insert(*ts, i, setTimer{t, at})
}

func (ts *timers) stop(t timer) {
	if i := slices.IndexFunc(*ts, func(s setTimer) bool { return s.timer == t }); i >= 0 {
		*ts = slices.Delete(*ts, i, i+1)
	}
}

func (ts *timers) next() time.Time {
	if len(*ts) == 0 {
		return time.Time{}
	}
	return (*ts)[0].at
}

func (ts *timers) takeDue(now time.Time) (t timer, ok bool) {
	if len(*ts) == 0 || ts.next().After(now) {
		return t, false
	}
	t = (*ts)[0].timer
	*ts = (*ts)[1:]
	return t, true
}

func (j *Job) after(d time.Duration, kind timerKind, id int) {
	j.timers.set(timer{kind, id}, j.now.Add(d))
}

func (j *Job) timerFired(t timer) {
	switch t.kind {
	case nextExchange:
		j.allocation.exchangeDue = true
	case nextDependency:
		j.readDependency()
	case answerOverdue:
		j.request.asking = false
	case diagnosisOverdue:
		j.diagnosisOverdue(spec.AgentID(t.id))
	case timeWarning:
		j.warnOfLimit(t.id)
	case timeLimit:
		j.limitReached(t.id)
	case stillWaiting:
		j.noteStillWaiting(t.id)
	case orphansKill:
		j.killOrphans(ClientID(t.id))
	case scriptKill:
		j.killScript()
	case scriptOverdue:
		j.scriptRuns = false
	case outputOverdue:
		j.giveUpOnOutput()
	}
}
