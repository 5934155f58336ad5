// Package wire is how a launcher and an agent talk: SSH with keys made for the
// job, and over it one stream of messages, with channels for input and files.
package wire

import (
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	// beats is how many heartbeats are sent within the limit on silence.
	beats = 20
	// smallPacket is the most that is sent at once, until Widen.
	smallPacket = 4 << 10
)

// ErrSilent means that the other end missed all its heartbeats.
var ErrSilent = errors.New("no heartbeat")

// A Link carries messages in order, as frames in the payloads of SSH requests. A
// channel would cut output into 32 KiB packets, and add a window to our own credit.
type Link struct {
	conn    ssh.Conn
	in      payloads
	missed  atomic.Int32
	silent  atomic.Bool
	closed  chan struct{}
	closing sync.Once

	mu      sync.Mutex
	outbox  []Frame
	writing bool
	packet  int
}

func newLink(conn ssh.Conn, requests <-chan *ssh.Request, limit time.Duration) *Link {
	l := &Link{conn: conn, in: payloads{requests: requests}, closed: make(chan struct{}), packet: smallPacket}
	// Counting beats, not time, forgives a pause of this process itself.
	var beat func()
	beat = func() {
		select {
		case <-l.closed:
			return
		default:
		}
		if l.missed.Add(1) > beats {
			l.silent.Store(true)
			l.Close()
			return
		}
		l.SendFrame(beatFrame)
		time.AfterFunc(limit/beats, beat)
	}
	time.AfterFunc(limit/beats, beat)
	return l
}

// Widen allows packets of that size. Both ends keep a buffer as large as the
// largest packet so far, so a launcher with very many agents cannot afford it.
func (l *Link) Widen(packet int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.packet = min(max(packet, l.packet), MaxChunk)
}

// Send queues a message. It never waits; a failure shows in Receive.
func (l *Link) Send(m Message) { l.SendFrame(Encode(m)) }

// SendFrame is Send for a message that is already encoded.
func (l *Link) SendFrame(f Frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.outbox = append(l.outbox, f); !l.writing {
		l.writing = true
		go l.write()
	}
}

// write empties the outbox. It joins small frames into one packet, and copies no large one.
func (l *Link) write() {
	for {
		l.mu.Lock()
		frames, packet := l.outbox, l.packet
		l.outbox, l.writing = nil, len(frames) > 0
		l.mu.Unlock()
		if len(frames) == 0 {
			return
		}
		send := func(data []byte) {
			for part := range slices.Chunk(data, packet) {
				_, _, _ = l.conn.SendRequest(framesRequest, false, part)
			}
		}
		var batch []byte
		for _, f := range frames {
			for _, part := range [][]byte{f.head, f.data} {
				if len(part) < smallPacket {
					batch = append(batch, part...)
					continue
				}
				send(batch)
				send(part)
				batch = batch[:0]
			}
			recycle(f.data)
		}
		send(batch)
	}
}

// Receive waits for the next message. Call it without long pauses: it also hears the heartbeats.
func (l *Link) Receive() (m Message, err error) {
	for m.Kind == "" && err == nil {
		m, err = l.in.readFrame()
		l.missed.Store(0)
	}
	if l.silent.Load() {
		err = ErrSilent
	}
	return m, err
}

// Close drops the connection. It is safe to call twice.
func (l *Link) Close() {
	l.closing.Do(func() {
		close(l.closed)
		l.conn.Close()
	})
}

// Closed is closed by Close.
func (l *Link) Closed() <-chan struct{} { return l.closed }

// OpenStream opens a channel for bulk data, which the agent handles as the header says.
func (l *Link) OpenStream(header Stream) (ssh.Channel, error) {
	text, _ := json.Marshal(header)
	channel, requests, err := l.conn.OpenChannel("stream", text)
	if err == nil {
		go ssh.DiscardRequests(requests)
	}
	return channel, err
}
