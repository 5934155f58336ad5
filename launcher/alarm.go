package launcher

import (
	"fmt"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"golang.org/x/sys/unix"
)

// An alarm enforces Limits, and counts time only while it runs.
type alarm struct {
	job    *job
	limits Limits
	warn   func()
	expire func()
	used   time.Duration
	since  time.Time
	timers []*time.Timer
}

func (j *job) newAlarm(limits Limits, what string, tasks func() []*task, stop func(record.Outcome)) *alarm {
	return &alarm{
		job: j, limits: limits,
		warn: func() {
			j.note(nil, "%s has %s left; sending %s to the ranks", what, limits.Before, unix.SignalName(limits.Signal))
			signalAll(tasks(), limits.Signal)
		},
		expire: func() {
			stop(record.Outcome{
				Code: record.ExitTimeLimit, Cause: allocator.TimeLimit, Reason: fmt.Sprintf("%s reached its time limit of %s", what, limits.Time),
				Hint: "raise --time, or have the program save its state at a warning such as --signal USR1@5m",
			})
		},
	}
}

func (a *alarm) run() {
	if !a.since.IsZero() {
		return
	}
	a.since = time.Now()
	if left := a.limits.Time - a.used; a.limits.Time > 0 {
		a.timers = append(a.timers, a.job.after(left, a.expire))
		if a.limits.Signal != 0 && left > a.limits.Before {
			a.timers = append(a.timers, a.job.after(left-a.limits.Before, a.warn))
		}
	}
}

func (a *alarm) pause() {
	for _, timer := range a.timers {
		timer.Stop()
	}
	a.used, a.since, a.timers = a.elapsed(), time.Time{}, nil
}

func (a *alarm) elapsed() time.Duration {
	if a.since.IsZero() {
		return a.used
	}
	return a.used + time.Since(a.since)
}
