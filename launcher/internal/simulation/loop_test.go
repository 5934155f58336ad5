package simulation

import (
	"context"
	"iter"
	"math/rand/v2"
	"slices"
	"time"
)

// A virtualLoop is a loop.Loop whose background is made of coroutines. Only one thing runs at
// a time, and its seed chooses which. Its clock moves only when all else is waiting.
type virtualLoop struct {
	random *rand.Rand
	now    time.Time
	posted []func()
	timers []*timer // the soonest last
	tasks  []*task
	// current is the task that is running, or nil while the loop itself is.
	current *task
}

type timer struct {
	at   time.Time
	ring func() // nil once it has been stopped
}

type task struct {
	canGoOn func() bool
	resume  func() (struct{}, bool)
	pause   func(struct{}) bool
	stop    func()
}

// worldEnded is the panic that ends a task which is still waiting.
type worldEnded struct{}

func (l *virtualLoop) Now() time.Time { return l.now }

func (l *virtualLoop) Post(f func()) { l.posted = append(l.posted, f) }

func (l *virtualLoop) After(d time.Duration, f func()) (stop func()) {
	t := &timer{l.now.Add(max(d, 0)), f}
	place := len(l.timers)
	for place > 0 && !l.timers[place-1].at.After(t.at) {
		place--
	}
	l.timers = slices.Insert(l.timers, place, t)
	return func() { t.ring = nil }
}

func (l *virtualLoop) Go(f func()) {
	t := &task{canGoOn: func() bool { return true }}
	t.resume, t.stop = iter.Pull(func(pause func(struct{}) bool) {
		defer func() {
			if r := recover(); r != nil && r != (worldEnded{}) {
				panic(withStack(r))
			}
		}()
		t.pause = pause
		f()
	})
	l.tasks = append(l.tasks, t)
}

func (l *virtualLoop) Await(start func(resume func())) {
	resumed := false
	l.Post(func() { start(func() { resumed = true }) })
	l.waitUntil(func() bool { return resumed })
}

// waitUntil is how all that is simulated waits. Each thing that could wait in the real
// world calls it, even if it need not wait now, so it also checks who is calling.
func (l *virtualLoop) waitUntil(condition func() bool) {
	t := l.current
	if t == nil {
		panic("the loop called something that may wait")
	}
	t.canGoOn = condition
	if !t.pause(struct{}{}) {
		panic(worldEnded{})
	}
}

// sleep returns the context's error if that ends first.
func (l *virtualLoop) sleep(ctx context.Context, d time.Duration) error {
	over := false
	defer l.After(d, func() { over = true })()
	l.waitUntil(func() bool { return over || ctx.Err() != nil })
	return context.Cause(ctx)
}

// step does one thing, and reports whether there was any.
func (l *virtualLoop) step() bool {
	var ready []*task
	for _, t := range l.tasks {
		if t.canGoOn() {
			ready = append(ready, t)
		}
	}
	switch {
	case len(l.posted) > 0 && (len(ready) == 0 || l.random.IntN(2) == 0):
		f := l.posted[0]
		l.posted = l.posted[1:]
		f()
	case len(ready) > 0:
		l.run(ready[l.random.IntN(len(ready))])
	default:
		return l.ringNextTimer()
	}
	return true
}

func (l *virtualLoop) run(t *task) {
	l.current = t
	_, paused := t.resume()
	l.current = nil
	if !paused {
		l.tasks = slices.DeleteFunc(l.tasks, func(other *task) bool { return other == t })
	}
}

func (l *virtualLoop) ringNextTimer() bool {
	for len(l.timers) > 0 {
		t := l.timers[len(l.timers)-1]
		l.timers = l.timers[:len(l.timers)-1]
		if t.ring != nil {
			l.now = t.at
			t.ring()
			return true
		}
	}
	return false
}

// close ends the tasks that are still waiting.
func (l *virtualLoop) close() {
	for i := 0; i < len(l.tasks); i++ {
		l.current = l.tasks[i]
		l.tasks[i].stop()
	}
}

// An outage is a time during which something waits or fails.
type outage struct{ until time.Time }

func (o *outage) begin(l *virtualLoop, d time.Duration) {
	if end := l.now.Add(d); end.After(o.until) {
		o.until = end
		l.After(d, func() {}) // so that the clock gets there
	}
}

func (o *outage) isOn(l *virtualLoop) bool { return l.now.Before(o.until) }

// sitOut waits until it is over.
func (o *outage) sitOut(l *virtualLoop) { l.waitUntil(func() bool { return !o.isOn(l) }) }
