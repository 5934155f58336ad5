package scratch

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/mpiyarn/mpiyarn/launcher/internal/proc"
)

var segmentName = regexp.MustCompile(`^/dev/shm/(mpich_shm_|mpich_vci_|mpich_shar_tmp|Intel_MPI_)|^` + topologyFiles)

// topologyFiles are written by MPICH 5's daemon, which does not keep them open.
const topologyFiles = "/tmp/hydra_hwloc_xmlfile_"

// RemoveSegments removes the files that MPICH and Intel MPI leave when
// ranks die. They cannot be given a folder for those, so each is told by its name,
// by being this user's, and by no process having it any more.
func RemoveSegments() {
	unused := map[string]bool{}
	paths, _ := filepath.Glob("/dev/shm/*")
	topologies, _ := filepath.Glob(topologyFiles + "*")
	for _, path := range append(paths, topologies...) {
		if segmentName.MatchString(path) && isOurs(path) {
			unused[path] = true
		}
	}
	if len(unused) == 0 {
		return
	}
	for _, path := range proc.FilesInUse() {
		delete(unused, path)
		if filepath.Base(path) == "hydra_pmi_proxy" {
			maps.DeleteFunc(unused, func(file string, _ bool) bool { return slices.Contains(topologies, file) })
		}
	}
	for path := range unused {
		_ = os.Remove(path)
	}
}
