package record

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mpiyarn/mpiyarn/launcher/internal/jobdir"
)

// A Reader follows a record as it grows.
type Reader struct {
	Status Status
	store  Store
	id     string
	offset int64
}

// Follow returns a reader that has read nothing yet.
func (s Store) Follow(id string) *Reader { return &Reader{store: s, id: id} }

// Read applies and returns the events that are new. If the launcher has died
// with no last word, the last is an end that says so.
func (r *Reader) Read() ([]Event, error) {
	if r.Status.State.Ended() {
		return nil, nil
	}
	// In this order: a launcher writes its end before it gives up its lease.
	lost, seen := jobdir.Lost(r.store.Path(r.id))
	events, err := r.readFile()
	if err == nil && lost && !r.Status.State.Ended() {
		end := Event{Time: seen, Kind: Ended, Outcome: &Outcome{
			Code: ExitOurFault, Cause: LauncherLost, Reason: fmt.Sprintf("the launcher on %s died, or that host did", r.Status.Login),
		}}
		r.Status.Apply(end)
		events = append(events, end)
	}
	return events, err
}

func (r *Reader) readFile() (events []Event, err error) {
	missing := fmt.Errorf("%w: %.40q is not in %s; `mpiyarn list` shows the jobs", ErrNoJob, r.id, r.store.Dir)
	if !validID(r.id) {
		return nil, missing
	}
	f, err := os.Open(filepath.Join(r.store.Path(r.id), jobdir.EventsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	for lines := bufio.NewReader(io.NewSectionReader(f, r.offset, 1<<62)); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) { // an unfinished line is still being written, or never will be
			break
		} else if err != nil {
			return events, err
		}
		r.offset += int64(len(line))
		var e Event
		if json.Unmarshal(line, &e) != nil {
			continue
		}
		if e.Job != nil && e.Job.Version > Version {
			return nil, fmt.Errorf("job %s has a record of version %d, and this mpiyarn reads up to %d; upgrade it", r.id, e.Job.Version, Version)
		}
		r.Status.Apply(e)
		events = append(events, e)
	}
	if r.Status.ID == "" {
		return nil, missing
	}
	return events, nil
}
