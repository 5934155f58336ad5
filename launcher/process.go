package launcher

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/agent"
	"github.com/mpiyarn/mpiyarn/launcher/internal/proc"
	"github.com/mpiyarn/mpiyarn/launcher/internal/recorder"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"golang.org/x/sys/unix"
)

// The launcher's inherited descriptors. The spec holds the user's environment,
// so it is in memory, and never in an argument or on a disk.
const (
	specFD   = 3
	clientFD = 4
)

// sweepStatus is how a launcher that ended well asks its keeper to kill what its script left.
const sweepStatus = 75

// An Opener makes a job's backend from Spec.Config, and the way to its cluster's files.
type Opener func(config []byte) (allocator.Backend, func() (Store, error), error)

// Main is the launcher process and its keeper. It returns the exit status.
func Main(open Opener) (int, error) {
	role, err := proc.TakeRole()
	if err != nil {
		return 1, err
	}
	syscall.CloseOnExec(specFD)
	syscall.CloseOnExec(clientFD)
	var spec Spec
	if err := gob.NewDecoder(io.NewSectionReader(os.NewFile(specFD, "spec"), 0, 1<<40)).Decode(&spec); err != nil {
		return 1, fmt.Errorf("this command is for mpiyarn's own use: %w", err)
	}
	signals := proc.Unignore()
	if role.Sweeper {
		return 0, sweep(spec, open, role.Status)
	}
	clientFile := os.NewFile(clientFD, "client")
	conn, err := net.FileConn(clientFile)
	if err != nil {
		return 1, err
	}
	clientFile.Close()
	if err := runJob(spec, open, conn.(*net.UnixConn), signals); err != nil {
		return 1, err
	}
	if spec.Script != nil {
		return sweepStatus, nil
	}
	return 0, nil
}

// sweep cleans up after a launcher. If it died, its agents have seen it go and end by themselves.
func sweep(spec Spec, open Opener, status int) (err error) {
	reason := fmt.Sprintf("the launcher on %s failed; see %s/launcher.log", spec.Job.Login, spec.Records.Path(spec.Job.ID))
	if status > 128 {
		reason = fmt.Sprintf("the launcher on %s was killed by %s", spec.Job.Login, unix.SignalName(syscall.Signal(status-128)))
	}
	if status != sweepStatus {
		_, events, _ := spec.Records.Read(spec.Job.ID)
		for _, e := range slices.Backward(events) {
			if e.Kind == record.Handle {
				err = withdraw(spec, open, e.Text)
				break
			}
		}
	}
	parent, errParent := proc.NewParent() // only now: a backend may use os/exec
	if errParent == nil {
		if status != sweepStatus { // agents on this host are removing their folders
			parent.Linger(2 * time.Second)
		}
		parent.KillOrphans(func(pid int) bool { // but for a job that the script submitted
			args := proc.Arguments(pid)
			return len(args) < 3 || args[len(args)-2] != "launcher"
		}, sweepLimit)
	}
	if status != sweepStatus {
		w, errRecord := recorder.Append(spec.Records, spec.Job.ID, func(record.Event) {})
		if errRecord != nil {
			return errors.Join(err, errRecord)
		}
		w.Add(record.Event{Kind: record.Ended, Outcome: &record.Outcome{Code: record.ExitOurFault, Cause: record.LauncherLost, Reason: reason}})
		err = errors.Join(err, w.Close())
	}
	return errors.Join(err, errParent)
}

func withdraw(spec Spec, open Opener, handle string) error {
	backend, _, err := open(spec.Config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeLimit)
	defer cancel()
	return backend.Withdraw(ctx, handle)
}

// Agent is the agent process and its keeper. Arrive is its backend's way to the launcher.
func Agent(arrive func() (allocator.Arrival, error), openStore func(ticket []byte) (Store, error)) error {
	return agent.Main(arrive, openStore)
}

// SignalTree signals a process and its descendants.
func SignalTree(p *os.Process, sig syscall.Signal) {
	if p.Signal(syscall.Signal(0)) == nil {
		proc.SignalTree(p, sig)
	}
}
