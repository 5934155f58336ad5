// Package keeper puts a keeper above a process that is run as `PROGRAM agent BACKEND`
// or `PROGRAM launcher ID`. The keeper runs it again as the worker and, should
// that fail, once more as the sweeper, with the same arguments and open files.
//
// This happens in init, and the package imports nothing but syscall, so that
// it comes before the other packages' set-up, which would take twice as long.
package keeper

import "syscall"

// RoleVariable holds "worker TOKEN KEEPER" or "sweeper TOKEN KEEPER STATUS": a
// random word, the keeper's process id and the worker's exit status.
const RoleVariable = "MPIYARN_KEEPER"

// The keeper waits as sh, because a Go process maps over a gigabyte and YARN
// may count that. Being a subreaper survives both execs, so the sweeper is the
// parent of all that the worker left. The last command is there so that sh
// cannot exec the worker in its own place.
const script = `trap : HUP INT TERM USR1 USR2
MPIYARN_KEEPER="worker $MPIYARN_KEEPER $$" "$0" "$@" && exit
export MPIYARN_KEEPER="sweeper $MPIYARN_KEEPER $$ $?"
exec "$0" "$@"`

const setChildSubreaper = 36

// Err says why a process that should have become a keeper has not.
var Err error

func init() {
	args := arguments()
	if _, hasRole := syscall.Getenv(RoleVariable); !hasRole && len(args) == 3 && (args[1] == "agent" || args[1] == "launcher") {
		Err = become(args)
	}
}

func become(args []string) error {
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0); errno != 0 {
		return errno
	}
	uuid := read("/proc/sys/kernel/random/uuid")
	if len(uuid) < 36 {
		return syscall.ENOENT
	}
	if args[1] == "agent" {
		_ = syscall.Setenv("GOMAXPROCS", "1") // the host's cores are the ranks', and each would cost us memory
	}
	return syscall.Exec("/bin/sh", append([]string{"sh", "-c", script}, args...), append(syscall.Environ(), RoleVariable+"="+uuid[24:36]))
}

func read(path string) string {
	fd, err := syscall.Open(path, syscall.O_RDONLY, 0)
	if err != nil {
		return ""
	}
	defer syscall.Close(fd)
	text := make([]byte, 2*syscall.PathMax)
	n, _ := syscall.Read(fd, text)
	return string(text[:max(n, 0)])
}

// arguments returns the first few, since os.Args is not set yet.
func arguments() (args []string) {
	text := read("/proc/self/cmdline")
	for start, i := 0, 0; i < len(text); i++ {
		if text[i] == 0 {
			args, start = append(args, text[start:i]), i+1
		}
	}
	return args
}
