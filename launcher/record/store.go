package record

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

// The files of a record, which is a folder named by the job's id.
const (
	eventsFile  = "events.jsonl"
	summaryFile = "summary.json" // the final Status without its steps; only a cache
	leaseFile   = "lease"
	cancelFile  = "cancel"
)

// A Store is a state folder.
type Store struct{ Dir string }

// Path returns a job's folder.
func (s Store) Path(id string) string { return filepath.Join(s.Dir, "jobs", id) }

// Create makes a new job's folder. Ids count up, and one is never used twice.
func (s Store) Create() (id string, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("make a record: %w; free some space there, or choose another folder with MPIYARN_STATE_DIR", err)
		}
	}()
	if err := os.MkdirAll(s.Path(""), 0o700); err != nil {
		return "", err
	}
	counter := filepath.Join(s.Dir, "last-id")
	lock := flock.New(counter + ".lock")
	_ = lock.Lock() // where locks do not work, Mkdir still keeps ids apart
	defer lock.Close()
	text, _ := os.ReadFile(counter)
	last, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		ids, _ := s.IDs()
		for _, id := range ids {
			last, _ = strconv.Atoi(id)
		}
	}
	for err = fs.ErrExist; errors.Is(err, fs.ErrExist); err = os.Mkdir(s.Path(id), 0o700) {
		last++
		id = strconv.Itoa(last)
	}
	if err != nil {
		return "", err
	}
	return id, errors.Join(os.WriteFile(counter, []byte(id+"\n"), 0o600), s.Lease(id))
}

// Check reports whether a record could be written.
func (s Store) Check() error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(s.Dir, "check")
	if err != nil {
		return err
	}
	_, err = f.Write(make([]byte, reserve))
	return errors.Join(err, f.Close(), os.Remove(f.Name()))
}

// IDs returns the jobs, oldest first.
func (s Store) IDs() ([]string, error) {
	dir, err := os.Open(s.Path(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	ids, err := dir.Readdirnames(0)
	ids = slices.DeleteFunc(ids, func(id string) bool { return !validID(id) })
	slices.SortFunc(ids, func(a, b string) int { return 2*(len(a)-len(b)) + strings.Compare(a, b) })
	return ids, err
}

func validID(id string) bool { return id != "" && strings.Trim(id, "0123456789") == "" }

// ErrNoJob means that there is no record of that id.
var ErrNoJob = errors.New("no such job")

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
	lost, seen := r.store.leaseLost(r.id)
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
	f, err := os.Open(filepath.Join(r.store.Path(r.id), eventsFile))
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

// Read returns a job's state and all its events.
func (s Store) Read(id string) (*Status, []Event, error) {
	r := s.Follow(id)
	events, err := r.Read()
	return &r.Status, events, err
}

// Summary returns a job's state without its steps, quickly if it has ended.
func (s Store) Summary(id string) (*Status, error) {
	var status Status
	if text, err := os.ReadFile(filepath.Join(s.Path(id), summaryFile)); err == nil && json.Unmarshal(text, &status) == nil && status.Version == Version {
		return &status, nil
	}
	whole, _, err := s.Read(id)
	whole.Steps = nil
	return whole, err
}

// List returns the jobs that have not ended and that many of the newest, or all
// if recent is negative, oldest first. A record that cannot be read is left out and reported.
func (s Store) List(recent int) (jobs []*Status, err error) {
	ids, err := s.IDs()
	jobs = []*Status{}
	for i, id := range ids {
		old := recent >= 0 && i < len(ids)-recent
		if old && unix.Access(filepath.Join(s.Path(id), summaryFile), unix.F_OK) == nil {
			continue
		}
		if status, bad := s.Summary(id); bad == nil && (!old || !status.State.Ended()) {
			jobs = append(jobs, status)
		} else if !errors.Is(bad, ErrNoJob) {
			err = cmp.Or(err, bad)
		}
	}
	return jobs, err
}

// Cancel asks a job's launcher, on whichever host it is, to end the job.
func (s Store) Cancel(id string) error {
	return os.WriteFile(filepath.Join(s.Path(id), cancelFile), nil, 0o600)
}

// Cancelled reports whether Cancel was called.
func (s Store) Cancelled(id string) bool {
	f, err := os.Open(filepath.Join(s.Path(id), cancelFile))
	f.Close()
	return err == nil
}

// Prune removes ended jobs, oldest first, while they are too old or too many.
func (s Store) Prune(maxAge time.Duration, maxJobs int, now time.Time) {
	ids, _ := s.IDs()
	for i, id := range ids {
		tooMany := len(ids)-i > maxJobs
		status, err := s.Summary(id)
		if lost, seen := s.leaseLost(id); errors.Is(err, ErrNoJob) && lost && now.Sub(seen) > maxAge {
			_ = os.RemoveAll(s.Path(id))
		}
		switch {
		case err != nil:
		case !tooMany && now.Sub(status.Submitted) < maxAge:
			return
		case status.State.Ended() && (tooMany || now.Sub(*status.Ended) > maxAge):
			_ = os.RemoveAll(s.Path(id))
		}
	}
}
