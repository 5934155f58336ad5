package agent

import (
	"errors"
	"os"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/proc"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/mpi"
)

// maxWords bounds what we pass on of mpirun's and a daemon's own output.
const maxWords = 1 << 20

// helperEnv keeps the MPI's session files in the step's folder, and its threads from mapping an arena each.
// Open MPI reads SHELL if it does not know the account's, and warns if it knows neither.
func (s *step) helperEnv() []string {
	return environ.Merge(environ.WithoutManager(s.env), []string{"TMPDIR=" + s.dir, "MALLOC_ARENA_MAX=1", "SHELL=/bin/bash"})
}

// startHelper starts mpirun or a daemon, and reports its words and its end.
func (s *step) startHelper(role int, build func() (proc.Command, error)) {
	child, words, err := s.spawnHelper(build)
	if err != nil {
		s.send(wire.Message{Kind: wire.Exited, Rank: role, Exit: &wire.Exit{Code: 126, Detail: err.Error()}})
		return
	}
	s.helpers = append(s.helpers, child)
	heard := make(chan struct{})
	go func() {
		defer close(heard)
		buf := make([]byte, 4096)
		for total := 0; ; {
			n, err := words.Read(buf)
			if total += n; n > 0 && total <= maxWords {
				s.send(wire.Message{Kind: wire.Said, Rank: role, Text: wire.Text(buf[:n])})
			}
			if err != nil {
				return
			}
		}
	}()
	go func() {
		<-child.Done
		if !child.Status.Signaled() {
			select {
			case <-heard:
			case <-time.After(linger / 10):
			}
		}
		s.send(wire.Message{Kind: wire.Exited, Rank: role, Exit: new(wire.ExitOf(child.Status))})
	}()
}

func (s *step) spawnHelper(build func() (proc.Command, error)) (*proc.Child, *os.File, error) {
	if err := errors.Join(s.fault, s.mkdir(s.dir)); err != nil {
		return nil, nil, err
	}
	if len(s.helpers) == 0 { // Open MPI's daemons check that it is there, on every host
		if err := s.writeStandIn(); err != nil {
			return nil, nil, err
		}
	}
	c, err := build()
	if err != nil {
		return nil, nil, err
	}
	words, theirs, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer theirs.Close()
	s.closeAtEnd(words)
	c.Files = []*os.File{nil, theirs, theirs}
	if s.setup.Finding.Family != mpi.OpenMPI {
		// Hydra passes the end of its input on to rank 0's proxy, and fails if that has already left.
		input, held, err := os.Pipe()
		if err != nil {
			return nil, nil, err
		}
		defer input.Close()
		s.closeAtEnd(held)
		c.Files[0] = input
	}
	child, err := s.parent.Start(c)
	return child, words, err
}
