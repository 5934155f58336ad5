// Package recorder makes, writes and removes records. Package record reads them.
package recorder

import (
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/jobdir"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"golang.org/x/sys/unix"
)

// A Writer appends to a record. Events that the disk refuses are kept and tried again.
type Writer struct {
	mu      sync.Mutex
	file    *os.File
	dir     string
	status  record.Status
	pending []byte
	hear    func(record.Event)
}

// Append opens a job's record for its one writer, who hears each event in order.
// It takes the lease, so that the job does not read as ended.
func Append(s record.Store, id string, hear func(record.Event)) (*Writer, error) {
	w := &Writer{dir: s.Path(id), hear: hear}
	_ = jobdir.Lease(w.dir)
	if status, _, err := s.Read(id); err == nil {
		w.status, w.pending = *status, []byte("\n") // its last line may be cut short
	}
	var err error
	if w.file, err = os.OpenFile(filepath.Join(w.dir, jobdir.EventsFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	_ = unix.Fallocate(int(w.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, jobdir.Reserve)
	return w, nil
}

// Add records an event, as of now. It reaches the disk at the next Flush.
func (w *Writer) Add(e record.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e.Time = time.Now().UTC().Truncate(time.Millisecond)
	line, _ := json.Marshal(e)
	w.pending = append(append(w.pending, line...), '\n')
	w.status.Apply(e)
	w.hear(e)
}

// Flush writes what has been added.
func (w *Writer) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending) == 0 {
		return nil
	}
	n, err := w.file.Write(w.pending)
	w.pending = w.pending[n:]
	return err
}

// Renew shows that the writer is alive.
func (w *Writer) Renew(now time.Time) { jobdir.Renew(w.dir, now) }

// Cancelled reports whether the job has been asked to end.
func (w *Writer) Cancelled() bool {
	f, err := os.Open(filepath.Join(w.dir, jobdir.CancelFile)) // opening makes NFS look again
	f.Close()
	return err == nil
}

// Close flushes a record that has its end, and gives back the space set aside.
func (w *Writer) Close() error {
	defer w.file.Close()
	if err := w.Flush(); err != nil {
		return err
	}
	if info, err := w.file.Stat(); err == nil {
		_ = w.file.Truncate(info.Size())
	}
	w.mu.Lock()
	summary := w.status
	w.mu.Unlock()
	summary.Steps = nil
	text, _ := json.Marshal(summary)
	_ = os.WriteFile(filepath.Join(w.dir, jobdir.SummaryFile), text, 0o600)
	return nil
}
