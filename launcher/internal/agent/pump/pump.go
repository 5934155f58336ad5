package agent

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"golang.org/x/sys/unix"
)

const (
	// maxLine is the most of an unfinished line that is held back.
	maxLine = 64 << 10
	// promptPause is how long rank 0's unfinished line waits for more.
	promptPause = 100 * time.Millisecond
	// linger is how long a rank's children may keep its streams open after it.
	linger = 250 * time.Millisecond
)

// credit is how much output the launcher has room for. Without it, ranks wait.
type credit struct {
	turn   sync.Mutex
	mu     sync.Mutex
	more   sync.Cond
	window int
	left   int
}

func newCredit(window int) *credit {
	c := &credit{window: window, left: window}
	c.more.L = &c.mu
	return c
}

func (c *credit) add(n int) {
	c.mu.Lock()
	c.left += n
	c.mu.Unlock()
	c.more.Signal()
}

// emit takes over the data, and sends it once there is room.
func (s *step) emit(r *rank, fd int, data []byte) {
	c := s.credit
	c.turn.Lock()
	defer c.turn.Unlock()
	if len(data) > c.window { // the launcher lends room for these, a few at a time
		s.send(wire.Message{Kind: wire.Want, Code: len(data)})
	}
	c.mu.Lock()
	for c.left < len(data) {
		c.more.Wait()
	}
	c.left -= len(data)
	c.mu.Unlock()
	s.send(wire.Message{Kind: wire.Output, Rank: r.Rank.Rank, Code: fd, Data: data})
}

// pump sends one of a rank's streams, in whole lines. The start of it also goes to first.
func (s *step) pump(r *rank, fd int, pipe *os.File, first chan<- []byte) {
	source := &rankPipe{File: pipe, afterlife: 1 << 20}
	go func() {
		<-r.Done
		source.closeIn(linger)
	}()
	s.pumps.Go(func() {
		held := make([]byte, 0, 4096)
		for {
			n, err := source.read(held[len(held):cap(held)], s.setup.Prompt && r.Rank.Rank == 0 && len(held) > 0)
			if held = held[:len(held)+n]; first != nil {
				first <- bytes.Clone(held)
				first = nil
			}
			whole, full := bytes.LastIndexByte(held, '\n')+1, len(held) == cap(held)
			if err != nil || len(held)-whole >= maxLine {
				whole = len(held)
			}
			if whole > wire.MaxChunk/8 {
				lines := held[:whole]
				held = append(wire.Chunk(), held[whole:]...)
				s.emit(r, fd, lines)
			} else if whole > 0 {
				s.emit(r, fd, bytes.Clone(held[:whole]))
				held = held[:copy(held, held[whole:])]
			}
			if err != nil && !errors.Is(err, errPause) {
				return
			}
			if full && cap(held) < wire.MaxChunk { // most ranks print little; this one earns a large buffer
				held = append(wire.Chunk(), held...)
				source.widen()
			}
		}
	})
}

var errPause = errors.New("the rank has paused")

// A rankPipe is a stream that ends soon after its rank, even if a child of the rank keeps it open.
type rankPipe struct {
	*os.File
	mu        sync.Mutex
	closing   bool
	afterlife int // how much more may be read once the time is up: all that a pipe can hold
}

func (p *rankPipe) closeIn(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closing = true
	_ = p.SetReadDeadline(time.Now().Add(d))
}

func (p *rankPipe) control(f func(fd int)) {
	if raw, err := p.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

func (p *rankPipe) widen() {
	p.control(func(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, 2*wire.MaxChunk) })
}

// read returns errPause if asked to and nothing comes for a moment.
func (p *rankPipe) read(buf []byte, pause bool) (int, error) {
	p.mu.Lock()
	if !p.closing && pause {
		_ = p.SetReadDeadline(time.Now().Add(promptPause))
	} else if !p.closing {
		_ = p.SetReadDeadline(time.Time{})
	}
	pause = pause && !p.closing
	p.mu.Unlock()
	n, err := p.Read(buf)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	} else if pause {
		return 0, errPause
	}
	// A slow reader may have kept us past the deadline, with the rank's last words still in the pipe.
	p.control(func(fd int) { n, _ = unix.Read(fd, buf) })
	if n <= 0 || p.afterlife <= 0 {
		return max(n, 0), io.EOF
	}
	p.afterlife -= n
	return n, nil
}
