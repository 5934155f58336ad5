package record

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// ScriptRank stands for a batch script in an Output.
const ScriptRank = -1

// segments is how many files hold a tail; the oldest goes when one more is needed.
const segments = 5

// An Output is a piece of what a job printed. On disk it is a line and then the data:
//
//	AT STEP RANK FD LENGTH\n
type Output struct {
	// At counts the bytes printed before it, so a jump shows what was dropped.
	At             int64
	Step, Rank, FD int
	Data           []byte
}

// Shows reports whether a piece is part of the job's own output. What the ranks
// of a script print is kept twice: as theirs, and as the script passed it on.
func (j Job) Shows(o Output) bool { return j.Script == (o.Rank == ScriptRank) }

// A Tail keeps the end of a job's output, in files named output.N. What would
// be dropped before the next Flush never reaches the disk.
type Tail struct {
	mu       sync.Mutex
	dir      string
	keep     int64
	at, held int64
	pending  []Output

	flushing sync.Mutex
	segment  int
	filled   int64
}

// Tail returns a job's tail, to keep about that many bytes.
func (s Store) Tail(id string, keep int64) *Tail { return &Tail{dir: s.Path(id), keep: keep} }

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
		t.pending = append(t.pending, Output{t.at, step, rank, fd, append(spare[:0], data...)})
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
			_ = os.Remove(segmentPath(t.dir, t.segment-segments))
		}
		var batch bytes.Buffer
		for ; len(pending) > 0 && t.filled <= t.keep/(segments-1); pending = pending[1:] {
			o := pending[0]
			fmt.Fprintf(&batch, "%d %d %d %d %d\n", o.At, o.Step, o.Rank, o.FD, len(o.Data))
			batch.Write(o.Data)
			t.filled += int64(len(o.Data))
		}
		f, err := os.OpenFile(segmentPath(t.dir, t.segment), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err == nil {
			_, err = f.Write(batch.Bytes())
			err = errors.Join(err, f.Close())
		}
		if err != nil {
			if info, _ := os.Stat(segmentPath(t.dir, t.segment)); info != nil && info.Size() > 0 {
				t.filled = t.keep // nothing may follow a piece that is cut short
			}
			return err
		}
	}
	return nil
}

func segmentPath(dir string, n int) string { return filepath.Join(dir, "output."+strconv.Itoa(n)) }

// A TailReader follows a job's tail.
type TailReader struct {
	dir     string
	segment int
	offset  int64
}

// FollowTail returns a reader at the start of what is kept.
func (s Store) FollowTail(id string) *TailReader { return &TailReader{dir: s.Path(id)} }

// Read calls use for each piece that is new.
func (r *TailReader) Read(use func(Output)) {
	entries, _ := os.ReadDir(r.dir)
	var numbers []int
	for _, entry := range entries {
		if n, err := strconv.Atoi(strings.TrimPrefix(entry.Name(), "output.")); err == nil && n >= r.segment {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	for _, n := range numbers {
		if n > r.segment {
			r.segment, r.offset = n, 0
		}
		if f, err := os.Open(segmentPath(r.dir, n)); err == nil {
			r.offset += readOutputs(io.NewSectionReader(f, r.offset, 1<<62), use)
			f.Close()
		}
	}
}

// readOutputs returns how many bytes held whole pieces.
func readOutputs(from io.Reader, use func(Output)) (read int64) {
	for r := bufio.NewReader(from); ; {
		var o Output
		var length int
		head, err := r.ReadSlice('\n')
		if _, bad := fmt.Sscan(string(head), &o.At, &o.Step, &o.Rank, &o.FD, &length); err != nil || bad != nil || length < 0 || length > 1<<20 {
			return read
		}
		o.Data = make([]byte, length)
		if _, err := io.ReadFull(r, o.Data); err != nil {
			return read
		}
		read += int64(len(head) + length)
		use(o)
	}
}
