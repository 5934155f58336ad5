package proc

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// A Role is a process's part in a pair that cleans up after each other.
type Role string

// A process begins with no role and calls Keep. That runs it again as the Worker
// and, should the worker fail, once more as the Sweeper.
const (
	Worker  Role = "worker"
	Sweeper Role = "sweeper"
)

const roleVariable = "MPIYARN_KEEPER"

// The keeper waits as sh, because a Go process maps over a gigabyte and YARN
// may count that. Being a subreaper survives both execs, so the sweeper is the
// parent of all that the worker left. The last command is there so that sh
// cannot exec the worker in its own place.
const keeperScript = `trap : HUP INT TERM USR1 USR2
MPIYARN_KEEPER="worker $$ $MPIYARN_KEEPER" "$0" "$@" && exit
export MPIYARN_KEEPER="sweeper $? $MPIYARN_KEEPER"
exec "$0" "$@"`

// Keep turns this process into the keeper of a new one with the same arguments
// and open files. Both later roles are given the note.
func Keep(note string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := Adopt(); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	Unignore()
	env := append(os.Environ(), roleVariable+"="+note)
	return syscall.Exec("/bin/sh", append([]string{"sh", "-c", keeperScript, self}, os.Args[1:]...), env)
}

// Unignore catches the signals that nohup or a shell's & may have left ignored,
// so that children get them as usual, and this process outlives them.
func Unignore() <-chan os.Signal {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signals
}

// TakeRole returns this process's role and Keep's note. The number is the
// keeper's id for a worker, and the worker's exit status for a sweeper.
func TakeRole() (role Role, number int, note string) {
	parts := strings.SplitN(os.Getenv(roleVariable), " ", 3)
	os.Unsetenv(roleVariable)
	if len(parts) < 3 {
		return "", 0, ""
	}
	_, _ = fmt.Sscan(parts[1], &number)
	return Role(parts[0]), number, parts[2]
}

// KeeperGone returns a channel that closes when the worker's keeper has died.
func KeeperGone(keeper int) <-chan struct{} {
	gone, died := make(chan struct{}), make(chan os.Signal, 1)
	signal.Notify(died, syscall.SIGPWR)
	// The request belongs to a thread, and Go's threads last as long as the process.
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_PDEATHSIG, uintptr(syscall.SIGPWR), 0)
	go func() {
		for os.Getppid() == keeper {
			select {
			case <-died:
			case <-time.After(5 * time.Second):
			}
		}
		close(gone)
	}()
	return gone
}
