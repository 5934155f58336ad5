package record

import (
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// reserve is disk space set aside at the start, so that a job can still record its end on a full disk.
const reserve = 64 << 10

// A Writer appends to a record. Events that the disk refuses are kept and tried again.
type Writer struct {
	mu      sync.Mutex
	file    *os.File
	dir     string
	status  Status
	pending []byte
	hear    func(Event)
}

// Append opens a job's record for its one writer, who hears each event in order.
func (s Store) Append(id string, hear func(Event)) (*Writer, error) {
	w := &Writer{dir: s.Path(id), hear: hear}
	r := s.Follow(id)
	if _, err := r.readFile(); err == nil {
		w.status, w.pending = r.Status, []byte("\n") // its last line may be cut short
	}
	var err error
	if w.file, err = os.OpenFile(filepath.Join(w.dir, eventsFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	_ = unix.Fallocate(int(w.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, reserve)
	return w, nil
}

// Add records an event, as of now. It reaches the disk at the next Flush.
func (w *Writer) Add(e Event) {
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
	_ = os.WriteFile(filepath.Join(w.dir, summaryFile), text, 0o600)
	return nil
}
