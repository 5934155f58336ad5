package jobdir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// A launcher renews its lease at this period, and counts as dead after LeaseLimit without that.
const (
	LeasePeriod = 5 * time.Second
	LeaseLimit  = 90 * time.Second
)

// processSpace is the same for two processes whose ids can be compared.
var processSpace = sync.OnceValue(func() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return strings.TrimSpace(string(boot)) + namespace
})

// Lease names this process as the one that answers for a job.
func Lease(dir string) error {
	path := filepath.Join(dir, LeaseFile)
	if err := os.WriteFile(path+".new", fmt.Appendf(nil, "%s %d\n", processSpace(), os.Getpid()), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Renew shows that the launcher is alive. It works on a full disk.
func Renew(dir string, now time.Time) {
	_ = os.Chtimes(filepath.Join(dir, LeaseFile), now, now)
}

// Lost reports whether a job's launcher is dead, and when it was last seen.
func Lost(dir string) (lost bool, seen time.Time) {
	f, err := os.Open(filepath.Join(dir, LeaseFile)) // opening makes NFS look again
	if err != nil {
		if info, err := os.Stat(dir); err == nil {
			seen = info.ModTime()
		}
		return true, seen.UTC()
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return false, seen
	}
	var space string
	var pid int
	if _, _ = fmt.Fscan(f, &space, &pid); space == processSpace() {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		lost = err != nil || strings.Contains(string(stat), ") Z ")
	}
	return lost || time.Since(info.ModTime()) > LeaseLimit, info.ModTime().UTC()
}
