package launcher

import (
	"encoding/gob"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/mpiyarn/mpiyarn/launcher/internal/recorder"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"golang.org/x/sys/unix"
)

// Start starts a job, by running this program as `PROGRAM launcher`, and returns its first client.
func Start(spec Spec) (c *Client, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if spec.Job.ID, err = recorder.Create(spec.Records); err != nil {
		return nil, err
	}
	spec.Job.Version, spec.Job.Script = record.Version, spec.Script != nil
	spec.Job.Login, _ = os.Hostname()
	fd, err := unix.MemfdCreate("spec", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("start the launcher: %w", err)
	}
	specFile := os.NewFile(uintptr(fd), "spec")
	defer specFile.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("start the launcher: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "client"), os.NewFile(uintptr(pair[1]), "client")
	defer ours.Close()
	defer theirs.Close()
	crashes, err := os.OpenFile(filepath.Join(spec.Records.Path(spec.Job.ID), "launcher.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer crashes.Close()
	argv := append(slices.Clone(spec.Wrapper), self, "launcher", spec.Job.ID)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr, cmd.ExtraFiles, cmd.SysProcAttr = crashes, []*os.File{specFile, theirs}, &syscall.SysProcAttr{Setsid: true}
	closeInherited()
	if err = gob.NewEncoder(specFile).Encode(spec); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the launcher: %w", err)
	}
	go cmd.Wait() //nolint:errcheck // its news comes through the socket
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	return newClient(conn.(*net.UnixConn), spec.Job.ID), nil
}

// closeInherited keeps a detached job from holding its caller's pipes and locks open.
func closeInherited() {
	if unix.CloseRange(3, ^uint(0)>>33, unix.CLOSE_RANGE_CLOEXEC) == nil {
		return
	}
	for fd := 3; fd < 256; fd++ {
		syscall.CloseOnExec(fd)
	}
}
