package recorder

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/jobdir"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

const (
	// segments is how many files hold a tail; the oldest goes when one more is needed.
	segments = 5
	// flushDelay is how long output waits in memory. What is dropped by then never reaches the disk.
	flushDelay = 250 * time.Millisecond
)

// A Tail keeps the end of a job's output, in files named output.N. Any goroutine may use it.
type Tail struct {
	dir     *os.Root
	keep    int64
	onFault func(error)

	mu sync.Mutex // guards the next four, and is never held while the disk is used
	// printed counts all bytes so far, and held those that are pending.
	printed, held int64
	pending       []record.Output
	flushDue      bool

	flushing sync.Mutex // guards the rest
	segment  int
	filled   int64
}

// NewTail returns a job's tail, to keep about that many bytes. If the
// disk refuses a part of it, that part is lost, and onFault is called.
func NewTail(dir *os.Root, keep int64, onFault func(error)) *Tail {
	return &Tail{dir: dir, keep: keep, onFault: onFault}
}

// Add copies a piece of output. It never waits for the disk.
func (t *Tail) Add(step, rank, fd int, data []byte) {
	if t.keep <= 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.held += int64(len(data))
	spare := t.dropOldest()
	if cap(spare) > 2*len(data) {
		spare = nil
	}
	piece := record.Output{At: t.printed, Step: step, Rank: rank, FD: fd, Data: append(spare[:0], data...)}
	t.pending = append(t.pending, piece)
	t.printed += int64(len(data))
	if !t.flushDue {
		t.flushDue = true
		time.AfterFunc(flushDelay, t.Flush)
	}
}

// dropOldest drops the pieces that are not needed to keep enough, and returns a buffer to use again.
func (t *Tail) dropOldest() (spare []byte) {
	for len(t.pending) > 0 && t.held-int64(len(t.pending[0].Data)) >= t.keep {
		spare = t.pending[0].Data
		t.held -= int64(len(spare))
		t.pending = t.pending[1:]
	}
	return spare
}

// Flush writes what was added.
func (t *Tail) Flush() {
	t.flushing.Lock()
	defer t.flushing.Unlock()
	t.mu.Lock()
	pending := t.pending
	t.pending = nil
	t.held = 0
	t.flushDue = false
	t.mu.Unlock()
	for len(pending) > 0 {
		if t.segmentIsFull() {
			t.segment++
			t.filled = 0
			_ = t.dir.Remove(jobdir.Segment(t.segment - segments))
		}
		var batch bytes.Buffer
		for ; len(pending) > 0 && !t.segmentIsFull(); pending = pending[1:] {
			o := pending[0]
			fmt.Fprintf(&batch, "%d %d %d %d %d\n", o.At, o.Step, o.Rank, o.FD, len(o.Data))
			batch.Write(o.Data)
			t.filled += int64(len(o.Data))
		}
		if err := t.write(batch.Bytes()); err != nil {
			t.onFault(err)
			return
		}
	}
}

func (t *Tail) segmentIsFull() bool { return t.filled > t.keep/(segments-1) }

func (t *Tail) write(pieces []byte) error {
	f, err := t.dir.OpenFile(jobdir.Segment(t.segment), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	n, err := f.Write(pieces)
	err = cmp.Or(err, f.Close())
	if err != nil && n > 0 {
		t.filled = t.keep // nothing may follow a piece that is cut short
	}
	return err
}
