package proc

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxPipeSize is the most that a pipe can hold without special rights.
const maxPipeSize = 1 << 20

// ErrPause means that nothing came for as long as a read was to wait.
var ErrPause = errors.New("the process has paused")

// A Stream is what a process prints. It can be made to end even
// if a child that the process has left behind keeps it open.
type Stream struct {
	file *os.File
	// late counts the bytes read after the time was up. It belongs to the reader.
	late int

	mu     sync.Mutex // guards ending, and the file's deadline
	ending bool
}

// NewStream takes over the reading end of a pipe or a terminal.
func NewStream(file *os.File) *Stream { return &Stream{file: file} }

// EndIn makes the stream end after d, but not before all that was printed by then has been read.
func (s *Stream) EndIn(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ending = true
	_ = s.file.SetReadDeadline(time.Now().Add(d))
}

// Read waits for data. Unless patience is 0, it returns ErrPause after that long.
func (s *Stream) Read(buf []byte, patience time.Duration) (int, error) {
	mayPause := s.setPatience(patience)
	n, err := s.file.Read(buf)
	switch {
	case !errors.Is(err, os.ErrDeadlineExceeded):
		return n, err
	case mayPause:
		return 0, ErrPause
	}
	// A slow reader may have kept us past the deadline, with the last words still in the pipe.
	s.control(func(fd int) { n, _ = unix.Read(fd, buf) })
	if n <= 0 || s.late >= maxPipeSize {
		return max(n, 0), io.EOF
	}
	s.late += n
	return n, nil
}

func (s *Stream) setPatience(patience time.Duration) (mayPause bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ending {
		return false
	}
	var deadline time.Time
	if patience > 0 {
		deadline = time.Now().Add(patience)
	}
	_ = s.file.SetReadDeadline(deadline)
	return patience > 0
}

// Widen lets a pipe hold that many bytes.
func (s *Stream) Widen(size int) {
	s.control(func(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size) })
}

func (s *Stream) control(f func(fd int)) {
	if raw, err := s.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

// Close closes the file.
func (s *Stream) Close() error { return s.file.Close() }
