package recorder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/mpiyarn/mpiyarn/launcher/internal/jobdir"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// Create makes a new job's folder. Ids count up, and one is never used twice.
func Create(s record.Store) (id string, err error) {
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
	return id, errors.Join(os.WriteFile(counter, []byte(id+"\n"), 0o600), jobdir.Lease(s.Path(id)))
}

// Prune removes ended jobs, oldest first, while they are too old or too many.
func Prune(s record.Store, maxAge time.Duration, maxJobs int, now time.Time) {
	ids, _ := s.IDs()
	for i, id := range ids {
		tooMany := len(ids)-i > maxJobs
		status, err := s.Summary(id)
		if lost, seen := jobdir.Lost(s.Path(id)); errors.Is(err, record.ErrNoJob) && lost && now.Sub(seen) > maxAge {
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
