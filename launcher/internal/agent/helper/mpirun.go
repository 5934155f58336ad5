package agent

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/proc"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/mpi"
)

// standIn is mpirun's ssh. It leaves its arguments for the agent and exits, as
// ssh does when a daemon detaches, so that many hosts cost mpirun's container nothing.
const standIn = `#!/bin/sh
printf '%s\0' "$@" >"$0.$$" || exit
`

// MPICH 5 takes the exit of any ssh for a failure until all proxies have
// connected. So there the stand-in waits for that or, for a later spawn, for a moment.
const (
	callAndLeave = `echo $$ >"$0.calls"` + "\n"
	callAndWait  = `[ -p "$0.hold" ] || { ` + callAndLeave + `exec sleep 2; }; exec 8<"$0.hold"; ` + callAndLeave + "read -r _ <&8 || :\n"
)

// placeholder is what mpirun takes for a rank. It gives its id, from which the
// agent reads its variables, and exits with the status that it is then told.
// Hydra's PMI socket may be any descriptor, and only bash can name one above 9.
const placeholder = `me=$MPIYARN_PLACE/${OMPI_COMM_WORLD_RANK:-$PMI_RANK}
[ -p "$me.call" ] || { echo "mpirun put rank ${me##*/} on another host than the hostfile says" >&2; exit 1; }
if [ -n "$PMI_FD" ]; then
	[ "$1" = moved ] || exec bash -pc 'exec /bin/sh "$MPIYARN_PLACE/rank" moved 0<&"$PMI_FD"'
	exec 7<&0
	cat <&7 1<>"$me.down" 2>&- & down=$!
	cat <>"$me.up" >&7 2>&- & up=$!
fi
exec 8<>"$me.status" 9>"$me.call"
echo $$ >&9
read -r status <&8
[ -z "$PMI_FD" ] || kill $up $down 2>&-
exit "$status"
`

// wiring holds the placeholders that this agent's daemon starts, and the stand-ins that its mpirun does.
type wiring struct {
	statuses map[int]*waiter
	hold     *os.File
}

type waiter struct {
	status   *os.File
	released atomic.Bool
}

func (w *wiring) release(rank, code int) {
	if rank == wire.MpirunRank && w.hold != nil {
		_ = os.Remove(w.hold.Name())
		w.hold.Close()
	}
	if p := w.statuses[rank]; p != nil {
		p.released.Store(true)
		fmt.Fprintln(p.status, code)
	}
}

func fifo(dir string, rank int, use string) string { return fmt.Sprintf("%s/%d.%s", dir, rank, use) }

// openFIFO opens both ends, so that it neither waits for the other process nor sees it leave.
func (s *step) openFIFO(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err == nil {
		s.closeAtEnd(f)
	}
	return f, err
}

func (s *step) makeFIFO(path string) (*os.File, error) {
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return nil, fmt.Errorf("make %s: %w", path, err)
	}
	return s.openFIFO(path)
}

func (s *step) writeStandIn() error {
	script := standIn + callAndLeave
	if s.setup.Finding.Mpirun.Family == mpi.MPICH {
		script = standIn + callAndWait
	}
	// A child forked now would hold the file open, and make it too busy to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(filepath.Join(s.dir, "ssh"), []byte(script), 0o700)
}

func (s *step) mpirun(argv []string, hostfile string, sameDir bool) (proc.Command, error) {
	ssh := filepath.Join(s.dir, "ssh")
	err := os.WriteFile(filepath.Join(s.dir, "hosts"), []byte(hostfile), 0o600)
	if err == nil && s.setup.Finding.Mpirun.Family == mpi.MPICH {
		s.wiring.hold, err = s.makeFIFO(ssh + ".hold")
	}
	if err != nil {
		return proc.Command{}, err
	}
	calls, err := s.makeFIFO(ssh + ".calls")
	if err != nil {
		return proc.Command{}, err
	}
	go func() {
		for lines := bufio.NewScanner(calls); lines.Scan(); {
			args, _ := os.ReadFile(ssh + "." + filepath.Base(lines.Text()))
			s.send(wire.Message{Kind: wire.Remote, Words: strings.Split(strings.TrimSuffix(string(args), "\x00"), "\x00")})
		}
	}()
	dir := "/" // mpirun wants its own folder on every host
	if sameDir {
		dir = string(s.setup.Dir)
	}
	return proc.Command{Path: argv[0], Argv: argv, Dir: dir, Env: environ.Merge(s.helperEnv(), []string{"PWD=" + dir})}, nil
}

func (s *step) daemon(command string, ranks []wire.Rank) (proc.Command, error) {
	env := append(s.helperEnv(), "MPIYARN_PLACE="+s.dir)
	if s.wiring.statuses == nil { // MPI_Comm_spawn starts more daemons
		s.wiring.statuses = map[int]*waiter{}
		if err := os.WriteFile(filepath.Join(s.dir, "rank"), []byte(placeholder), 0o600); err != nil {
			return proc.Command{}, err
		}
		for _, r := range ranks {
			if err := s.expect(r.Rank, env); err != nil {
				return proc.Command{}, err
			}
		}
	}
	return proc.Command{Path: "/bin/sh", Argv: []string{"sh", "-c", command}, Dir: string(s.setup.Dir), Env: env}, nil
}

// expect waits, in the background, for a placeholder to call and then to die.
func (s *step) expect(rank int, given []string) error {
	status, err := s.makeFIFO(fifo(s.dir, rank, "status"))
	if err != nil {
		return err
	}
	if s.setup.Finding.Family.SpeaksPMI() {
		if err := errors.Join(syscall.Mkfifo(fifo(s.dir, rank, "up"), 0o600), syscall.Mkfifo(fifo(s.dir, rank, "down"), 0o600)); err != nil {
			return err
		}
	}
	// Until the placeholder has called, our own writing end keeps the FIFO from ending.
	bothEnds, err := s.makeFIFO(fifo(s.dir, rank, "call"))
	if err != nil {
		return err
	}
	call, err := os.Open(bothEnds.Name())
	if err != nil {
		return err
	}
	s.closeAtEnd(call)
	w := &waiter{status: status}
	s.wiring.statuses[rank] = w
	go func() {
		line, err := bufio.NewReaderSize(call, 16).ReadString('\n')
		bothEnds.Close()
		if pid, _ := strconv.Atoi(strings.TrimSpace(line)); err == nil {
			if got := proc.Environ(pid); len(got) > 0 {
				s.send(wire.Message{Kind: wire.Placed, Rank: rank, Words: environ.Added(got, given)})
			}
			if _, err := io.Copy(io.Discard, call); err == nil && !w.released.Load() {
				s.send(wire.Message{Kind: wire.Dropped, Rank: rank})
			}
		}
	}()
	return nil
}
