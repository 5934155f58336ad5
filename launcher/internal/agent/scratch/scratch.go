package agent

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"
)

// claimFile is in each of an agent's folders. It names the host's boot, and is locked for as long as the agent lives.
const claimFile = "claim"

var plainPath = regexp.MustCompile(`^/[\w./-]*$`)

// chooseFolders names the agent's two folders. They must have short, plain
// names, since the MPIs put sockets in them and pass them through shells.
func chooseFolders(token string) (dir, shm string) {
	name := "mpiyarn-" + token
	pick := func(bases ...string) string {
		for _, base := range bases {
			var stat unix.Statfs_t
			if len(base) <= 32 && plainPath.MatchString(base) && unix.Access(base, unix.W_OK|unix.X_OK) == nil &&
				unix.Statfs(base, &stat) == nil && (base == "/dev/shm" || stat.Flags&unix.ST_NOEXEC == 0) {
				return filepath.Join(base, name)
			}
		}
		return filepath.Join("/tmp", name)
	}
	bases := []string{os.Getenv("TMPDIR"), "/tmp", "/var/tmp"}
	return pick(bases...), pick(append([]string{"/dev/shm"}, bases...)...)
}

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
}

// folders returns the agent's two, which may be one.
func (a *agent) folders() []string { return slices.Compact([]string{a.dir, a.shm}) }

func (a *agent) makeFolders() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, dir := range a.folders() {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
		// The descriptor is never closed.
		if fd, err := unix.Open(filepath.Join(dir, claimFile), unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o600); err == nil && unix.Flock(fd, unix.LOCK_EX) == nil {
			_, _ = unix.Write(fd, []byte(bootID()))
		}
	}
	return nil
}

// removeAbandoned removes the folders of this user's agents that were killed together
// with their keepers, as Slurm does it. Those of another host, on a shared disk, stay.
func (a *agent) removeAbandoned() {
	for _, own := range a.folders() {
		dirs, _ := filepath.Glob(filepath.Join(filepath.Dir(own), "mpiyarn-????????????"))
		for _, dir := range dirs {
			if isOurs(dir) && isAbandoned(dir) {
				removeClaimed(dir)
			}
		}
	}
}

// removeClaimed leaves the claim for last, so that another agent can finish if this one is cut short.
func removeClaimed(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != claimFile {
			removeAll(filepath.Join(dir, entry.Name()))
		}
	}
	removeAll(dir)
}

// isOurs reports whether the path itself, and not what a link leads to, belongs to this user.
func isOurs(path string) bool {
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil && int(stat.Uid) == os.Getuid()
}

func isAbandoned(dir string) bool {
	claim, err := os.Open(filepath.Join(dir, claimFile))
	if err != nil {
		return false
	}
	defer claim.Close()
	boot, _ := io.ReadAll(io.LimitReader(claim, 100))
	return len(boot) > 0 && string(boot) == bootID() && unix.Flock(int(claim.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil
}

// removeAll also removes folders that a rank has made read-only.
func removeAll(dir string) {
	if os.RemoveAll(dir) == nil {
		return
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	_ = os.RemoveAll(dir)
}
