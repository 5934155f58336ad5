package launcher

import (
	"sync"
	"sync/atomic"

	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
)

// input is a client's standard input, which it sends a piece at a time when asked.
type input struct {
	pieces chan []byte // an empty one is the end
	// spent is set once a piece has been read, so that another attempt would miss it.
	spent atomic.Bool

	turn  sync.Mutex // attempts take turns
	asked bool       // a piece is on its way
}

// feed passes the client's input to rank 0. An input that can be read again is, on every attempt.
func (l *launch) feed(m *member, from *peer) {
	in, rewind := &from.input, l.task.order.Rewinds
	in.turn.Lock()
	defer in.turn.Unlock()
	stream, err := m.agent.link.OpenStream(wire.Stream{Kind: wire.StdinStream, Step: l.id})
	if err != nil {
		return
	}
	defer stream.Close()
	for {
		stale := in.asked && rewind
		if !in.asked {
			from.outbox.Put(Update{WantInput: true, Rewind: rewind})
			in.asked, rewind = true, false
		}
		select {
		case data := <-in.pieces:
			if in.asked = false; stale {
				continue
			}
			if _, err := stream.Write(data); err != nil || len(data) == 0 {
				return
			}
		case <-l.output.done:
			return
		}
	}
}
