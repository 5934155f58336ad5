package recorder

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/mpiyarn/mpiyarn/launcher/internal/jobdir"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// segments is how many files hold a tail; the oldest goes when one more is needed.
const segments = 5

// A Tail keeps the end of a job's output, in files named output.N. What would
// be dropped before the next Flush never reaches the disk.
type Tail struct {
	mu       sync.Mutex
	dir      string
	keep     int64
	at, held int64
	pending  []record.Output

	flushing sync.Mutex
	segment  int
	filled   int64
}

// NewTail returns a job's tail, to keep about that many bytes.
func NewTail(dir string, keep int64) *Tail { return &Tail{dir: dir, keep: keep} }

// Add copies a piece of output.
func (t *Tail) Add(step, rank, fd int, data []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var spare []byte
	for t.held += int64(len(data)); len(t.pending) > 0 && t.held-int64(len(t.pending[0].Data)) >= t.keep; t.pending = t.pending[1:] {
		spare = t.pending[0].Data
		t.held -= int64(len(spare))
	}
	if cap(spare) > 2*len(data) {
		spare = nil
	}
	if t.keep > 0 {
		t.pending = append(t.pending, record.Output{At: t.at, Step: step, Rank: rank, FD: fd, Data: append(spare[:0], data...)})
	}
	t.at += int64(len(data))
}

// Flush writes what was added. If the disk refuses it, that part is lost.
func (t *Tail) Flush() error {
	t.flushing.Lock()
	defer t.flushing.Unlock()
	t.mu.Lock()
	pending := t.pending
	t.pending, t.held = nil, 0
	t.mu.Unlock()
	for len(pending) > 0 {
		if t.filled > t.keep/(segments-1) {
			t.segment, t.filled = t.segment+1, 0
			_ = os.Remove(jobdir.Segment(t.dir, t.segment-segments))
		}
		var batch bytes.Buffer
		for ; len(pending) > 0 && t.filled <= t.keep/(segments-1); pending = pending[1:] {
			o := pending[0]
			fmt.Fprintf(&batch, "%d %d %d %d %d\n", o.At, o.Step, o.Rank, o.FD, len(o.Data))
			batch.Write(o.Data)
			t.filled += int64(len(o.Data))
		}
		f, err := os.OpenFile(jobdir.Segment(t.dir, t.segment), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err == nil {
			_, err = f.Write(batch.Bytes())
			err = errors.Join(err, f.Close())
		}
		if err != nil {
			if info, _ := os.Stat(jobdir.Segment(t.dir, t.segment)); info != nil && info.Size() > 0 {
				t.filled = t.keep // nothing may follow a piece that is cut short
			}
			return err
		}
	}
	return nil
}
