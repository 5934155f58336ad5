package pool

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

const lockLimit = 30 * time.Second

// transact reads the ledger under its lock, and stores it if change has changed it.
// In a folder that its group may write, the files are the group's too.
func transact(ctx context.Context, path string, change func(*ledger)) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(dir); err == nil && info.Mode()&0o022 == 0o020 {
		mode = 0o660
	}
	ctx, cancel := context.WithTimeout(ctx, lockLimit)
	defer cancel()
	lock := flock.New(path+".lock", flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(mode))
	if _, err := lock.TryLockContext(ctx, 2*time.Millisecond); err != nil {
		return fmt.Errorf("lock the pool's state, %s: %w", lock.Path(), err)
	}
	defer lock.Close()
	_ = os.Chmod(lock.Path(), mode) // past the umask

	before, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l, err := parseLedger(before)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	l.expire(time.Now())
	change(l)
	after, _ := json.Marshal(l)
	if bytes.Equal(before, after) {
		return nil
	}
	_ = os.Remove(path + ".new") // another user's, left by a crash
	if err := errors.Join(os.WriteFile(path+".new", after, mode), os.Chmod(path+".new", mode)); err != nil {
		return fmt.Errorf("write the pool's state: %w", err)
	}
	return os.Rename(path+".new", path)
}

func parseLedger(data []byte) (*ledger, error) {
	l := &ledger{Version: ledgerVersion}
	if err := json.Unmarshal(data, l); len(data) > 0 && err != nil {
		return nil, errors.New("this is not a pool's state; if no job is using the pool, remove the file")
	}
	if l.Version > ledgerVersion {
		return nil, fmt.Errorf("the pool's state has version %d, and this mpiyarn reads up to %d; upgrade it", l.Version, ledgerVersion)
	}
	if l.Sick == nil {
		l.Sick = map[string]sickness{}
	}
	jobs := l.Jobs[:0]
	for _, e := range l.Jobs {
		if e != nil {
			jobs = append(jobs, e)
		}
	}
	l.Jobs = jobs
	return l, nil
}
