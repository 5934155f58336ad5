package agent

import (
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/mpiyarn/mpiyarn/launcher/internal/proc"
)

var segmentName = regexp.MustCompile(`^/dev/shm/(mpich_shm_|mpich_shar_tmp|Intel_MPI_)`)

// removeSegments frees the shared memory that MPICH and Intel MPI leave when
// ranks die. They cannot be given a folder for it, so it is told by its name,
// by being this user's, and by no process having it any more.
func removeSegments() {
	unused := map[string]bool{}
	paths, _ := filepath.Glob("/dev/shm/*")
	for _, path := range paths {
		if info, err := os.Lstat(path); err == nil && segmentName.MatchString(path) && int(info.Sys().(*syscall.Stat_t).Uid) == os.Getuid() {
			unused[path] = true
		}
	}
	if len(unused) == 0 {
		return
	}
	for _, path := range proc.FilesInUse() {
		delete(unused, path)
	}
	for path := range unused {
		_ = os.Remove(path)
	}
}
