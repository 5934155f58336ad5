// Package wire is how a launcher and an agent talk: SSH with keys made for the
// job, and over it one channel of messages, with more for bulk data.
package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/mailbox"
	"golang.org/x/crypto/ssh"
)

const (
	maxFrame = 256 << 20
	// beats is how many heartbeats are sent within the limit on silence.
	beats = 20
)

// ErrSilent means that the other end missed all its heartbeats.
var ErrSilent = errors.New("no heartbeat")

// A Link carries messages in order. Each is a frame:
//
//	length of JSON (4) | length of Data (4) | JSON | Data
//
// A frame with neither is a heartbeat.
type Link struct {
	conn    ssh.Conn
	in      *bufio.Reader
	out     io.Writer
	outbox  *mailbox.Box[Frame]
	missed  atomic.Int32
	silent  atomic.Bool
	closed  chan struct{}
	closing sync.Once
}

func newLink(conn ssh.Conn, control ssh.Channel, limit time.Duration) *Link {
	l := &Link{conn: conn, in: bufio.NewReaderSize(control, 512), out: control, outbox: mailbox.New[Frame](), closed: make(chan struct{})}
	go l.write()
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
		l.outbox.Put(beatFrame)
		time.AfterFunc(limit/beats, beat)
	}
	time.AfterFunc(limit/beats, beat)
	return l
}

// A Frame is an encoded message.
type Frame struct{ head, data []byte }

var beatFrame = Frame{head: make([]byte, 8)}

// Encode takes over the message's Data. A frame without any may be sent on many links.
func Encode(m Message) Frame {
	text, _ := json.Marshal(m)
	head := binary.BigEndian.AppendUint32(make([]byte, 0, 8+len(text)), uint32(len(text)))
	return Frame{append(binary.BigEndian.AppendUint32(head, uint32(len(m.Data))), text...), m.Data}
}

// Send queues a message. It never waits; a failure shows in Receive.
func (l *Link) Send(m Message) { l.SendFrame(Encode(m)) }

// SendFrame is Send for a message that is already encoded.
func (l *Link) SendFrame(f Frame) { l.outbox.Put(f) }

// write joins small frames into one packet, and copies no large one.
func (l *Link) write() {
	for {
		select {
		case <-l.closed:
			return
		case <-l.outbox.Ready():
		}
		var batch []byte
		for _, f := range l.outbox.Take() {
			for _, part := range [][]byte{f.head, f.data} {
				if len(part) < 4096 {
					batch = append(batch, part...)
					continue
				}
				_, _ = l.out.Write(batch)
				_, _ = l.out.Write(part)
				batch = batch[:0]
			}
			Recycle(f.data)
		}
		if _, err := l.out.Write(batch); err != nil {
			return // Receive reads what the other end still sent, and then fails
		}
	}
}

// Receive waits for the next message. Call it without long pauses: it also hears the heartbeats.
func (l *Link) Receive() (m Message, err error) {
	for m.Kind == "" && err == nil {
		m, err = readFrame(l.in)
		l.missed.Store(0)
	}
	if l.silent.Load() {
		err = ErrSilent
	}
	return m, err
}

func readFrame(r io.Reader) (m Message, err error) {
	var head [8]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return m, err
	}
	textLen, dataLen := binary.BigEndian.Uint32(head[:]), binary.BigEndian.Uint32(head[4:])
	if textLen > maxFrame || dataLen > MaxChunk {
		return m, fmt.Errorf("a frame of %d and %d bytes is too long", textLen, dataLen)
	}
	if textLen > 0 {
		text := make([]byte, textLen)
		if _, err := io.ReadFull(r, text); err != nil {
			return m, err
		}
		err = json.Unmarshal(text, &m)
	}
	if err == nil && dataLen > 0 {
		m.Data = Buffer(int(dataLen))
		_, err = io.ReadFull(r, m.Data)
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

var chunks = sync.Pool{New: func() any { return new([MaxChunk]byte) }}

// Buffer returns n bytes for a message's Data.
func Buffer(n int) []byte {
	if n < MaxChunk/8 {
		return make([]byte, n)
	}
	return chunks.Get().(*[MaxChunk]byte)[:n]
}

// Recycle takes back Data that is no longer in use. Send does this by itself.
func Recycle(data []byte) {
	if cap(data) == MaxChunk {
		chunks.Put((*[MaxChunk]byte)(data[:MaxChunk]))
	}
}
