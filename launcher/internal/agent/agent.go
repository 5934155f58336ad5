// Package agent is our SSH server in a container. It is the parent of the
// ranks and of the MPI's daemon there, and tells the launcher what it sees.
// It decides nothing, except that when the launcher is gone, so is all else.
package agent

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/proc"
	"github.com/mpiyarn/mpiyarn/launcher/internal/stage"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

// settleTime is how long after starting a rank the agent sheds memory.
const settleTime = 700 * time.Millisecond

type agent struct {
	link     *wire.Link
	parent   *proc.Parent
	dir, shm string
	hostEnv  []string
	depot    *stage.Depot
	ending   atomic.Bool

	mu    sync.Mutex
	steps map[int]*step

	inspecting sync.Mutex
	caches     map[string]map[string]any
}

// Main runs an agent under a keeper. Arrive reaches the launcher.
func Main(arrive func() (allocator.Arrival, error), openStore stage.OpenStore) error {
	role, err := proc.TakeRole()
	if err != nil {
		return err
	}
	signals := proc.Unignore()
	parent, err := proc.NewParent()
	if err != nil {
		return err
	}
	a := &agent{parent: parent, hostEnv: environ.OfHost(os.Environ()), steps: map[int]*step{}, caches: map[string]map[string]any{}}
	a.dir, a.shm = chooseFolders(role.Token)
	if role.Sweeper {
		// The launcher must see the agent go before it sees any rank die.
		os.Stdin.Close()
		os.Stdout.Close()
		a.sweep()
		return errors.New("the agent died; all that it had started was ended")
	}
	// YARN kills the keeper's process group. Outside it, we live to clean up.
	_ = syscall.Setpgid(0, 0)
	done := make(chan error, 1)
	var link atomic.Pointer[wire.Link]
	go func() { done <- a.serve(arrive, openStore, &link) }()
	var unmet <-chan time.Time
	if patience, err := time.ParseDuration(os.Getenv(allocator.PatienceVariable)); err == nil {
		unmet = time.After(patience)
	}
	for gone := role.KeeperGone(); ; {
		select {
		case sig := <-signals:
			if l := link.Load(); l != nil && sig == syscall.SIGTERM {
				l.Send(wire.Message{Kind: wire.Terminating})
			}
			continue
		case <-unmet:
			if link.Load() != nil {
				continue
			}
			err = errors.New("the launcher did not answer; if a firewall is in the way, set --address and --ports")
		case <-gone:
			if l := link.Load(); l != nil {
				l.Close()
			}
		case err = <-done:
		}
		a.sweep()
		if err != nil {
			fmt.Fprintln(os.Stderr, "mpiyarn agent:", err)
		}
		return nil // there is nothing left for a sweeper
	}
}

func (a *agent) sweep() {
	a.ending.Store(true)
	a.parent.Close()
	removeSegments()
	a.mu.Lock() // for good: no folder may be made after this
	for _, dir := range a.folders() {
		removeClaimed(dir)
	}
}

func (a *agent) serve(arrive func() (allocator.Arrival, error), openStore stage.OpenStore, link *atomic.Pointer[wire.Link]) error {
	if err := a.makeFolders(); err != nil {
		return fmt.Errorf("make a private folder (set TMPDIR to one that can be written): %w", err)
	}
	go a.removeAbandoned()
	arrival, err := arrive()
	if err != nil {
		return err
	}
	if arrival.Scratch == "" {
		arrival.Scratch = a.dir
	}
	a.depot = stage.NewDepot(arrival.Scratch, openStore)
	if a.link, err = wire.Accept(arrival.Conn, arrival.Keys, a.stream); err != nil {
		return err
	}
	link.Store(a.link)
	a.link.Send(wire.Message{Kind: wire.Greeting, Hello: a.hello(arrival.Handover)})
	for idle := time.AfterFunc(settleTime, proc.Shed); ; {
		m, err := a.link.Receive()
		if m.Kind == wire.Start {
			idle.Reset(settleTime)
		}
		if errors.Is(err, wire.ErrSilent) {
			return errors.New("the launcher stopped answering")
		}
		if err != nil || m.Kind == wire.Quit {
			return nil //nolint:nilerr // a launcher that has gone needs no word from us
		}
		if s := a.step(m); s != nil {
			s.handle(m)
		}
	}
}

func (a *agent) hello(handover []byte) *wire.Hello {
	network, _ := os.Readlink("/proc/self/ns/net")
	h := &wire.Hello{
		UID: os.Getuid(), Machine: bootID() + network, Dir: a.dir, Shm: a.shm, Cores: proc.Cores(), Plain: true, LockedKiB: -1, Handover: handover,
		GPUs: strings.FieldsFunc(os.Getenv("CUDA_VISIBLE_DEVICES"), func(r rune) bool { return r == ',' }),
	}
	// user.Current would believe $USER, which YARN sets to the submitter.
	if u, err := user.LookupId(strconv.Itoa(h.UID)); err == nil {
		h.User = u.Username
	}
	for _, pattern := range []string{"/sys/class/infiniband/*", "/sys/class/cxi/*", "/dev/hfi1*", "/dev/ipath*", "/dev/kgni*", "/dev/nvidia[0-9]*", "/dev/kfd"} {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			h.Plain = false
		}
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil {
		limit.Cur = limit.Max // a fabric needs all that it may have
		if _ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit); limit.Max != unix.RLIM_INFINITY {
			h.LockedKiB = int64(limit.Max >> 10)
		}
	}
	return h
}

// step returns the step that a message is for, or nil if that has finished.
func (a *agent) step(m wire.Message) *step {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.steps[m.Step] == nil && m.Kind != wire.Credit {
		a.steps[m.Step] = newStep(a, m.Step)
	}
	return a.steps[m.Step]
}

func (a *agent) stream(header wire.Stream, channel ssh.Channel) {
	defer channel.Close()
	if header.Kind == wire.StageStream {
		a.depot.Serve(header.Folder, channel)
		return
	}
	a.mu.Lock()
	s := a.steps[header.Step]
	a.mu.Unlock()
	if s != nil {
		s.feed(channel)
	}
}
