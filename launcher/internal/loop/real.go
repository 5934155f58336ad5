package loop

import (
	"sync"
	"time"
)

// Real is the Loop of a real launcher: goroutines, and the system's clock.
type Real struct {
	ready chan struct{} // has a token when there may be something to run
	quit  bool          // belongs to the loop

	mu     sync.Mutex // guards posted
	posted []func()
}

// New returns a loop that is not running yet.
func New() *Real { return &Real{ready: make(chan struct{}, 1)} }

// Run makes the calling goroutine the loop, until Quit.
func (r *Real) Run() {
	for !r.quit {
		<-r.ready
		r.mu.Lock()
		batch := r.posted
		r.posted = nil
		r.mu.Unlock()
		for i, f := range batch {
			batch[i] = nil // so that what it holds is freed as soon as it has run
			f()
		}
	}
}

// Quit ends Run. Only the loop may call it.
func (r *Real) Quit() { r.quit = true }

// Now implements Loop.
func (*Real) Now() time.Time { return time.Now() }

// Post implements Loop.
func (r *Real) Post(f func()) {
	r.mu.Lock()
	r.posted = append(r.posted, f)
	r.mu.Unlock()
	select {
	case r.ready <- struct{}{}:
	default:
	}
}

// After implements Loop.
func (r *Real) After(d time.Duration, f func()) (stop func()) {
	// A timer may have fired and be waiting in line, so stopping also forgets the function.
	// That frees what it holds, too, while the runtime still has the timer.
	run := func() {
		if f != nil {
			f()
		}
	}
	timer := time.AfterFunc(d, func() { r.Post(run) })
	return func() {
		f = nil
		timer.Stop()
	}
}

// Go implements Loop.
func (*Real) Go(f func()) { go f() }

// Await implements Loop.
func (r *Real) Await(start func(resume func())) {
	resumed := make(chan struct{})
	r.Post(func() { start(func() { close(resumed) }) })
	<-resumed
}
