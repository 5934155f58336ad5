package loop

import "sync"

// A Lane runs functions in the background, one at a time and in order. What only those
// functions touch needs no lock. An idle lane has no goroutine.
type Lane struct {
	start func(func())

	mu      sync.Mutex // guards the rest
	waiting []func()
	busy    bool
}

// NewLane returns a lane that starts its goroutine with start, such as Loop.Go.
func NewLane(start func(func())) *Lane { return &Lane{start: start} }

// Go queues f. It never waits, so callers must bound what they queue.
func (l *Lane) Go(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, f)
	if !l.busy {
		l.busy = true
		l.start(l.drain)
	}
}

func (l *Lane) drain() {
	for batch := l.take(); len(batch) > 0; batch = l.take() {
		for i, f := range batch {
			batch[i] = nil // so that what it holds is freed as soon as it has run
			f()
		}
	}
}

func (l *Lane) take() []func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	batch := l.waiting
	l.waiting = nil
	l.busy = len(batch) > 0
	return batch
}
