// Package mailbox is a queue whose senders never wait, so that a busy receiver
// cannot stall a connection's heartbeats. Senders must bound what they send.
package mailbox

import "sync"

// A Box holds values until they are taken.
type Box[T any] struct {
	mu    sync.Mutex
	items []T
	ready chan struct{}
}

// New returns an empty box.
func New[T any]() *Box[T] { return &Box[T]{ready: make(chan struct{}, 1)} }

// Put adds a value.
func (b *Box[T]) Put(item T) {
	b.mu.Lock()
	b.items = append(b.items, item)
	b.mu.Unlock()
	select {
	case b.ready <- struct{}{}:
	default:
	}
}

// Ready receives when there may be something to take.
func (b *Box[T]) Ready() <-chan struct{} { return b.ready }

// Take returns all that was put, in order.
func (b *Box[T]) Take() []T {
	b.mu.Lock()
	defer b.mu.Unlock()
	items := b.items
	b.items = nil
	return items
}
