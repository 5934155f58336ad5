package rank

import (
	"os"
	"slices"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// pmiFD is the descriptor of a rank's PMI socket.
const pmiFD = 3

// ends are both ends of a rank's streams. A rank may lack input and pmi.
type ends struct {
	input, output, errors, pmi *os.File
	theirs                     []*os.File // by descriptor
}

func (e *ends) ours() []*os.File {
	all := []*os.File{e.input, e.output, e.errors, e.pmi}
	return slices.DeleteFunc(all, func(f *os.File) bool { return f == nil })
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

func connect(withInput, withTerminal, withPMI bool) (e *ends, err error) {
	e = &ends{theirs: make([]*os.File, 3)}
	if withInput {
		e.theirs[0], e.input, err = os.Pipe()
	}
	if err == nil {
		e.output, e.theirs[1], err = outputPipe(withTerminal)
	}
	if err == nil {
		e.errors, e.theirs[2], err = os.Pipe()
	}
	if err == nil && withPMI {
		e.theirs = append(e.theirs, nil)
		e.pmi, e.theirs[pmiFD], err = socketPair()
	}
	if err != nil {
		closeAll(e.ours())
		closeAll(e.theirs)
		return nil, err
	}
	return e, nil
}

// outputPipe returns a terminal if the user's output is one, so that the C library flushes each line.
func outputPipe(terminal bool) (ours, theirs *os.File, err error) {
	if !terminal {
		return os.Pipe()
	}
	master, theirs, err := pty.Open()
	if err != nil {
		return os.Pipe()
	}
	defer master.Close()
	_, err = term.MakeRaw(int(theirs.Fd()))
	if err == nil {
		ours, err = pollable(master)
	}
	return ours, theirs, err
}

// pollable returns a copy of f on which deadlines work.
func pollable(f *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = syscall.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), f.Name()), err
}

func socketPair() (ours, theirs *os.File, err error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	err = syscall.SetNonblock(fds[0], true)
	return os.NewFile(uintptr(fds[0]), "pmi"), os.NewFile(uintptr(fds[1]), "pmi"), err
}
