// Package pmi reads the PMI calls of an agent's ranks. It answers them, or passes them to
// Hydra through each rank's placeholder. Either way it sees a rank begin, finish and abort.
package pmi

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/mpi"
)

// RelayPaths returns the FIFOs between a rank and its placeholder: for its calls, and for the replies.
func RelayPaths(dir string, rank int) (up, down string) {
	return fmt.Sprintf("%s/%d.up", dir, rank), fmt.Sprintf("%s/%d.down", dir, rank)
}

// A Hub serves an attempt's ranks under one agent. Any goroutine may use it.
type Hub struct {
	send func(wire.Message)

	mu     sync.Mutex  // guards the rest
	server *mpi.Server // nil unless the wire-up is direct
	peers  []io.Writer // the ranks that it serves
}

// NewHub returns the hub for an attempt.
func NewHub(setup *wire.Prepare, send func(wire.Message)) *Hub {
	h := &Hub{send: send}
	if setup.Mapping != "" {
		h.server = mpi.NewServer(setup.Name, setup.Size, setup.Local, setup.Mapping)
	}
	return h
}

// Serves reports whether a rank is to be given a PMI socket.
func (h *Hub) Serves(rank wire.Rank) bool { return h.server != nil || rank.Relay != "" }

// A Session is one rank's use of PMI.
type Session struct {
	// Joined and Left are set once it has called MPI_Init and MPI_Finalize.
	Joined, Left atomic.Bool
	// Ended is closed when its last call has been dealt with.
	Ended chan struct{}
}

// Serve serves a rank in the background, until its socket closes. It calls kill if the rank aborts.
func (h *Hub) Serve(rank wire.Rank, socket io.ReadWriter, kill func()) *Session {
	s := &Session{Ended: make(chan struct{})}
	go func() {
		defer close(s.Ended)
		fault := h.serve(rank, socket, s)
		if fault.Kind != "" {
			h.send(&wire.RankFaulted{Rank: rank.Rank, Fault: fault})
		}
		if fault.Kind == wire.Aborted { // MPICH 5 returns from MPI_Abort and runs on
			kill()
		}
	}()
	return s
}

func (h *Hub) serve(rank wire.Rank, socket io.ReadWriter, s *Session) wire.Fault {
	var hydra *relay
	if rank.Relay == "" {
		h.addPeer(socket)
	} else {
		var err error
		hydra, err = openRelay(rank, socket)
		if err != nil {
			return wire.Fault{Kind: wire.Unserved, Detail: "its placeholder is out of reach: " + err.Error()}
		}
		defer hydra.close()
	}
	for lines := bufio.NewScanner(socket); lines.Scan(); {
		call := mpi.ParseCall(lines.Text())
		if call.Name() == "abort" { // not passed on: Hydra would end the others before we could name the cause
			return wire.Fault{Kind: wire.Aborted, Code: call.ExitCode()}
		}
		h.follow(rank.Rank, call, s)
		if hydra != nil {
			_, _ = hydra.calls.WriteString(lines.Text() + "\n")
		} else if err := h.answer(rank, call, socket); err != nil {
			return wire.Fault{Kind: wire.Unserved, Detail: err.Error()}
		}
	}
	return wire.Fault{}
}

func (h *Hub) follow(rank int, call mpi.Call, s *Session) {
	switch call.Name() {
	case "init":
		if !s.Joined.Swap(true) {
			h.send(&wire.Joined{Rank: rank})
		}
		s.Left.Store(false)
	case "finalize":
		s.Left.Store(true)
	}
}

func (h *Hub) addPeer(socket io.Writer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.peers = append(h.peers, socket)
}

func (h *Hub) answer(rank wire.Rank, call mpi.Call, socket io.Writer) error {
	h.mu.Lock()
	reply, share, err := h.server.Serve(call, rank.Command)
	h.mu.Unlock()
	if share != nil {
		keys := map[string]wire.Text{}
		for key, value := range share {
			keys[key] = wire.Text(value)
		}
		h.send(&wire.Barrier{Keys: keys})
	}
	if reply != "" {
		_, _ = io.WriteString(socket, reply)
	}
	return err
}

// EndBarrier takes in the keys of all agents, and lets the ranks go on.
func (h *Hub) EndBarrier(keys map[string]wire.Text) {
	all := map[string]string{}
	for key, value := range keys {
		all[key] = string(value)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.server.Merge(all)
	for _, peer := range h.peers {
		_, _ = io.WriteString(peer, mpi.BarrierOut)
	}
}

// A relay is the way to Hydra. Both FIFOs are opened at both ends, so that we never wait for the placeholder.
type relay struct{ calls, replies *os.File }

func openRelay(rank wire.Rank, socket io.Writer) (*relay, error) {
	up, down := RelayPaths(rank.Relay, rank.Rank)
	replies, err := os.OpenFile(down, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	calls, err := os.OpenFile(up, os.O_RDWR, 0)
	if err != nil {
		replies.Close()
		return nil, err
	}
	// The wrappers keep io.Copy from splicing, which would take a pipe of its own for each rank.
	go func() { _, _ = io.Copy(struct{ io.Writer }{socket}, struct{ io.Reader }{replies}) }()
	return &relay{calls, replies}, nil
}

func (r *relay) close() {
	r.calls.Close()
	r.replies.Close()
}
