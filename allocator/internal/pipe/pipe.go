// Package pipe connects a launcher to an agent through the agent's standard
// input and output. The job's keys go first, as one line.
package pipe

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
)

// Stream joins a reader and a writer.
type Stream struct {
	io.Reader
	io.Writer
	OnClose func() error
}

// Close calls OnClose.
func (s Stream) Close() error { return s.OnClose() }

// A Process is a command whose input and output are one socket.
type Process struct {
	*os.File
	Errors *Words
	cmd    *exec.Cmd
	// Exited is closed when the command has ended.
	Exited chan struct{}
}

// Start starts a command, away from any terminal. Its standard error goes to words.
func Start(cmd *exec.Cmd, words *Words) (*Process, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = syscall.SetNonblock(fds[0], true)
	_ = syscall.SetsockoptInt(fds[1], syscall.SOL_SOCKET, syscall.SO_SNDBUF, 1<<20) // for output, which wakes its reader less often
	p := &Process{File: os.NewFile(uintptr(fds[0]), cmd.Path), Errors: words, cmd: cmd, Exited: make(chan struct{})}
	theirs := os.NewFile(uintptr(fds[1]), cmd.Path)
	defer theirs.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs, theirs, p.Errors
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, 100*time.Millisecond
	if err := cmd.Start(); err != nil {
		p.Close()
		return nil, err
	}
	go func() {
		_ = cmd.Wait()
		close(p.Exited)
	}()
	return p, nil
}

// Read adds the command's own words to the end of its output.
func (p *Process) Read(buf []byte) (int, error) {
	n, err := p.File.Read(buf)
	if err != nil && !errors.Is(err, os.ErrClosed) && p.Errors.String() != "" {
		err = fmt.Errorf("%w: %s", err, p.Errors)
	}
	return n, err
}

// End closes the socket, gives the command a while to leave by itself, and then kills it.
func (p *Process) End(patience time.Duration) {
	p.Close()
	select {
	case <-p.Exited:
	case <-time.After(patience):
		_ = p.cmd.Process.Kill()
		<-p.Exited
	}
}

// Signal signals the command, if it is still there.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Words keeps the end of what a command said on its standard error.
type Words struct {
	mu   sync.Mutex
	text []byte
}

func (w *Words) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text = append(w.text, data...)
	w.text = w.text[max(len(w.text)-2048, 0):]
	return len(data), nil
}

// String returns the words on one line.
func (w *Words) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(strings.Fields(string(w.text)), " ")
}

// ReadLine reads a short line and not one byte more.
func ReadLine(r io.Reader) (string, error) {
	var line []byte
	for b := make([]byte, 1); len(line) < 64<<10; line = append(line, b[0]) {
		if _, err := io.ReadFull(r, b); err != nil || b[0] == '\n' {
			return string(line), err
		}
	}
	return "", errors.New("the line is too long")
}

// Arrive is the agent's end.
func Arrive() (allocator.Arrival, error) {
	keys, err := ReadLine(os.Stdin)
	if err != nil {
		return allocator.Arrival{}, fmt.Errorf("read the job's keys: %w", err)
	}
	// Without blocking, so that closing them interrupts a read or a write.
	_, _ = syscall.SetNonblock(0, true), syscall.SetNonblock(1, true)
	in, out := os.NewFile(0, "stdin"), os.NewFile(1, "stdout")
	return allocator.Arrival{Keys: keys, Conn: Stream{in, out, func() error { return errors.Join(in.Close(), out.Close()) }}}, nil
}
