package launcher

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/mpi"
)

func (l *launch) startMpirun() {
	head := l.hosts[0]
	dir, sameDir := l.dirOn(head), 1
	if slices.ContainsFunc(l.hosts, func(h *host) bool { return h.dir != head.dir }) {
		sameDir = 0
	}
	argv := l.world.Command(dir+"/hosts", dir+"/ssh", []string{"/bin/sh", "-c", `. "$MPIYARN_PLACE/rank"`})
	head.members[0].send(wire.Message{Kind: wire.Mpirun, Words: argv, Text: wire.Text(l.world.Hostfile()), Code: sameDir})
}

// dirOn returns the launch's folder in the host's first agent.
func (l *launch) dirOn(h *host) string {
	return filepath.Join(h.members[0].agent.hello.Dir, strconv.Itoa(l.id))
}

// localize turns paths of mpirun's host into those of another, where its MPI or its folders lie elsewhere.
func (l *launch) localize(h *host) *strings.Replacer {
	head := l.hosts[0]
	pairs := []string{l.dirOn(head), l.dirOn(h), head.members[0].agent.hello.Shm, h.members[0].agent.hello.Shm}
	if head.folder != nil && h.folder != nil {
		pairs = append(pairs, head.dir, h.dir)
	}
	if from := filepath.Join(head.finding.Mpirun.Path, "../.."); strings.Count(from, "/") > 1 {
		pairs = append(pairs, from, filepath.Join(h.finding.Mpirun.Path, "../.."))
	}
	return strings.NewReplacer(pairs...)
}

func (l *launch) startDaemon(args []string) {
	i, command, ok := mpi.ParseRemote(args)
	if !ok || i >= len(l.hosts) || l.referee.Stopping() {
		return
	}
	h := l.hosts[i]
	var ranks []wire.Rank
	for _, rank := range h.ranks {
		ranks = append(ranks, wire.Rank{Rank: rank})
	}
	h.members[0].send(wire.Message{Kind: wire.Daemon, Text: wire.Text(l.localize(h).Replace(command)), Ranks: ranks})
}
