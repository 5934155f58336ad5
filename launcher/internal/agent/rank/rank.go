package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/proc"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/mpi"
	"golang.org/x/term"
)

type rank struct {
	wire.Rank
	*proc.Child
	signalled    atomic.Bool
	joined, left atomic.Bool
	pmiEnded     chan struct{} // nil if the agent sees no PMI
}

func (r *rank) alive() bool {
	select {
	case <-r.Done:
		return false
	default:
		return true
	}
}

func (r *rank) signal(sig syscall.Signal) {
	if (sig == syscall.SIGINT || sig == syscall.SIGTERM || sig == syscall.SIGKILL) && r.Signal(0) {
		r.signalled.Store(true)
	}
	r.Signal(sig)
}

func (s *step) startRank(spec wire.Rank) {
	r := &rank{Rank: spec}
	if err := s.spawn(r); err != nil {
		code := 126
		if errors.Is(err, fs.ErrNotExist) {
			code = 127
		}
		s.send(wire.Message{Kind: wire.Exited, Rank: spec.Rank, Exit: &wire.Exit{Code: code, Detail: err.Error()}})
	}
}

func (s *step) spawn(r *rank) (err error) {
	argv := s.setup.Commands[r.Command]
	c := proc.Command{Argv: argv, Dir: string(s.setup.Dir), Env: environ.Merge(s.env, r.Env), Cores: r.Cores, Files: make([]*os.File, 3, 4)}
	c.Path = mpi.LookPath(argv[0], c.Dir, environ.Get(c.Env, "PATH"))
	if s.fault != nil {
		return errors.New(s.fault.Error())
	} else if c.Path == "" {
		return fmt.Errorf("%s: %w", argv[0], syscall.ENOENT)
	}
	ours := make([]*os.File, 4)
	defer func() {
		for _, f := range c.Files {
			f.Close()
		}
		for _, f := range ours {
			if f != nil {
				s.closeAtEnd(f)
			}
		}
	}()
	if r.Rank.Rank == 0 && s.setup.Stdin {
		c.Files[0], ours[0], err = os.Pipe()
	}
	if err == nil {
		ours[1], c.Files[1], err = outputPipe(s.setup.Terminal)
	}
	if err == nil {
		ours[2], c.Files[2], err = os.Pipe()
	}
	if err == nil && (s.pmi != nil || r.Relay != "") {
		c.Files, c.Env = c.Files[:4], append(c.Env, "PMI_FD=3")
		ours[3], c.Files[3], err = socketPair()
	}
	if err != nil {
		return err
	}
	if r.Child, err = s.parent.Start(c); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: its interpreter: %w (look at its #! line, and for Windows line ends)", argv[0], err)
	} else if err != nil {
		return fmt.Errorf("%s: %w", argv[0], err)
	}
	s.ranks[r.Rank.Rank] = r
	if ours[0] != nil {
		s.stdin <- ours[0]
	}
	if ours[3] != nil {
		r.pmiEnded = make(chan struct{})
		go s.servePMI(r, ours[3])
	}
	complaint := make(chan []byte, 1)
	s.pump(r, 1, ours[1], nil)
	s.pump(r, 2, ours[2], complaint)
	if r.MemoryMiB > 0 {
		go s.watchMemory(r)
	}
	if s.setup.Watch && len(s.ranks) == 1 {
		go s.watchLibraries(r)
	}
	s.pumps.Go(func() { s.send(wire.Message{Kind: wire.Exited, Rank: r.Rank.Rank, Exit: r.wait(complaint)}) })
	return nil
}

// outputPipe returns a terminal if ours is one, so that the C library flushes each line.
func outputPipe(terminal bool) (ours, theirs *os.File, err error) {
	if !terminal {
		return os.Pipe()
	}
	master, theirs, err := pty.Open()
	if err != nil {
		return os.Pipe()
	}
	defer master.Close()
	if _, err = term.MakeRaw(int(theirs.Fd())); err == nil {
		ours, err = pollable(master)
	}
	return ours, theirs, err
}

// pollable returns a copy of f on which deadlines work.
func pollable(f *os.File) (*os.File, error) {
	fd, _, errno := syscall.Syscall(syscall.SYS_FCNTL, f.Fd(), syscall.F_DUPFD_CLOEXEC, 0)
	if errno != 0 {
		return nil, errno
	}
	err := syscall.SetNonblock(int(fd), true)
	return os.NewFile(fd, f.Name()), err
}

func socketPair() (ours, theirs *os.File, err error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	err = syscall.SetNonblock(fds[0], true)
	return os.NewFile(uintptr(fds[0]), "pmi"), os.NewFile(uintptr(fds[1]), "pmi"), err
}

var loaderComplaint = regexp.MustCompile(`error while loading shared libraries: ([^:\s]+)`)

func (r *rank) wait(complaint <-chan []byte) *wire.Exit {
	<-r.Done
	exit := new(wire.ExitOf(r.Status))
	exit.Ours = r.signalled.Load()
	switch {
	case exit.Code == 127:
		select {
		case text := <-complaint:
			if m := loaderComplaint.FindSubmatch(text); m != nil {
				exit.Fault, exit.Detail = wire.MissingLib, string(bytes.ToValidUTF8(m[1], nil))
			}
		case <-time.After(linger):
		}
	case (exit.Signal == syscall.SIGTERM || exit.Signal == syscall.SIGKILL) && !exit.Ours:
		// Slurm signals the ranks and the agent alike. Let the agent's news go first.
		time.Sleep(linger / 5)
	}
	if r.pmiEnded != nil { // an abort that it sent comes before its exit
		select {
		case <-r.pmiEnded:
		case <-time.After(linger):
		}
	}
	exit.Joined, exit.Left = r.joined.Load(), r.left.Load()
	return exit
}

func (s *step) report(r *rank, exit wire.Exit) {
	s.send(wire.Message{Kind: wire.Fault, Rank: r.Rank.Rank, Exit: &exit})
}

func (s *step) watchMemory(r *rank) {
	for {
		select {
		case <-r.Done:
			return
		case <-time.After(500 * time.Millisecond):
		}
		if used := proc.PrivateMiB(r.Pid); used > r.MemoryMiB {
			s.report(r, wire.Exit{Fault: wire.Overdrawn, Detail: fmt.Sprintf("it used %s and was granted %s", allocator.MiB(used), allocator.MiB(r.MemoryMiB))})
			r.signal(syscall.SIGKILL)
			return
		}
	}
}

// watchLibraries looks for the MPI that an interpreter or a wrapper's child
// loads. Under the wrong launcher each rank would be a world of one, and succeed.
func (s *step) watchLibraries(r *rank) {
	found := s.setup.Finding
	for began := time.Now(); time.Since(began) < 10*time.Minute; {
		select {
		case <-r.Done:
			return
		case <-time.After(10*time.Millisecond + time.Since(began)/50):
		}
		var mapped []mpi.Dependency
		for _, pid := range proc.Tree(r.Pid) {
			for _, path := range proc.MappedFiles(pid) {
				mapped = append(mapped, mpi.Dependency{Name: filepath.Base(path), Path: path})
			}
		}
		if lib := mpi.Identify(mapped); lib.Family != "" {
			if direct := found.Family.SpeaksPMI() && lib.Family.SpeaksPMI() && !lib.PMIx; !direct && !found.Mpirun.Serves(lib) {
				s.report(r, wire.Exit{Fault: wire.WrongMPI, Detail: lib.String()})
			}
			return
		}
	}
}
