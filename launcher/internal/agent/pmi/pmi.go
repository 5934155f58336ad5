package agent

import (
	"bufio"
	"io"
	"os"
	"syscall"

	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/mpi"
)

// servePMI reads a rank's PMI calls, and answers them or passes them to Hydra
// through the rank's placeholder. Either way it sees the rank begin, finish and abort.
func (s *step) servePMI(r *rank, conn *os.File) {
	defer close(r.pmiEnded)
	var hydra *os.File
	if r.Relay == "" {
		s.lock.Lock()
		s.peers = append(s.peers, conn)
		s.lock.Unlock()
	} else {
		replies, err := s.openFIFO(fifo(r.Relay, r.Rank.Rank, "down"))
		if err == nil {
			hydra, err = s.openFIFO(fifo(r.Relay, r.Rank.Rank, "up"))
		}
		if err != nil {
			s.report(r, wire.Exit{Fault: wire.Unserved, Detail: "its placeholder is out of reach: " + err.Error()})
			return
		}
		go func() { _, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{replies}) }()
	}
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		call := mpi.ParseCall(lines.Text())
		switch call.Name() {
		case "init":
			if !r.joined.Swap(true) {
				s.send(wire.Message{Kind: wire.Joined, Rank: r.Rank.Rank})
			}
			r.left.Store(false)
		case "finalize":
			r.left.Store(true)
		case "abort":
			// MPICH 5 returns from MPI_Abort and runs on. Hydra would end the others before we could name the cause.
			s.report(r, wire.Exit{Fault: wire.Aborted, Code: call.ExitCode()})
			r.signal(syscall.SIGKILL)
			return
		}
		if hydra != nil {
			_, _ = hydra.WriteString(lines.Text() + "\n")
		} else if err := s.answerPMI(r, call, conn); err != nil {
			s.report(r, wire.Exit{Fault: wire.Unserved, Detail: err.Error()})
			return
		}
	}
}

func (s *step) answerPMI(r *rank, call mpi.Call, conn io.Writer) error {
	s.lock.Lock()
	reply, share, err := s.pmi.Serve(call, r.Command)
	s.lock.Unlock()
	if share != nil {
		keys := map[string]wire.Text{}
		for key, value := range share {
			keys[key] = wire.Text(value)
		}
		s.send(wire.Message{Kind: wire.Barrier, Keys: keys})
	}
	if reply != "" {
		_, _ = io.WriteString(conn, reply)
	}
	return err
}

func (s *step) endBarrier(keys map[string]wire.Text) {
	all := map[string]string{}
	for key, value := range keys {
		all[key] = string(value)
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	s.pmi.Merge(all)
	for _, peer := range s.peers {
		_, _ = io.WriteString(peer, mpi.BarrierOut)
	}
}
