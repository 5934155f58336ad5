package agent

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/proc"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/mpi"
)

// markVariable tells whose an orphan is.
const markVariable = "MPIYARN_LAUNCH"

// A step is one launch's share of an agent.
type step struct {
	*agent
	id    int
	dir   string
	done  chan struct{}
	setup *wire.Setup
	env   []string
	fault error // from prepare; it is the fault of whatever starts next

	credit  *credit
	pumps   sync.WaitGroup
	stdin   chan *os.File // receives the pipe to rank 0
	wiring  wiring
	ranks   map[int]*rank
	helpers []*proc.Child // mpirun and the daemon

	lock    sync.Mutex
	closers []io.Closer
	beacon  io.Closer // the port of listen, which closes before anything starts
	pmi     *mpi.Server
	peers   []io.Writer // the ranks that pmi serves
}

func newStep(a *agent, id int) *step {
	return &step{agent: a, id: id, dir: filepath.Join(a.dir, strconv.Itoa(id)), done: make(chan struct{}), stdin: make(chan *os.File, 1), ranks: map[int]*rank{}}
}

func (s *step) send(m wire.Message) {
	if m.Step = s.id; !s.ending.Load() {
		s.link.Send(m)
	}
}

// handle runs on the connection's goroutine, so it must not wait long.
func (s *step) handle(m wire.Message) {
	answer := func(ask func() *wire.Answer) {
		go func() { s.send(wire.Message{Kind: wire.Reply, Answer: ask()}) }()
	}
	switch m.Kind {
	case wire.Inspect:
		answer(func() *wire.Answer { return s.inspect(m.Inquiry) })
	case wire.Listen:
		answer(func() *wire.Answer { return s.listen(m.Inquiry.Interface) })
	case wire.Probe:
		answer(func() *wire.Answer { return probe(m.Inquiry) })
	case wire.Survey:
		answer(s.survey())
	case wire.Prepare:
		s.fault = s.prepare(m.Setup)
	case wire.Start:
		for _, r := range m.Ranks {
			s.startRank(r)
		}
	case wire.Mpirun:
		s.startHelper(wire.MpirunRank, func() (proc.Command, error) { return s.mpirun(m.Words, string(m.Text), m.Code == 1) })
	case wire.Daemon:
		s.startHelper(wire.DaemonRank, func() (proc.Command, error) { return s.daemon(string(m.Text), m.Ranks) })
	case wire.Release:
		s.wiring.release(m.Rank, m.Code)
	case wire.Barrier:
		s.endBarrier(m.Keys)
	case wire.Credit:
		s.credit.add(m.Code)
	case wire.Signal:
		for number, r := range s.ranks {
			if m.Ranks == nil || slices.ContainsFunc(m.Ranks, func(only wire.Rank) bool { return only.Rank == number }) {
				r.signal(syscall.Signal(m.Code))
			}
		}
	case wire.Finish:
		go s.finish()
	}
}

func (s *step) prepare(setup *wire.Setup) error {
	s.setup, s.credit = setup, newCredit(setup.Window)
	s.link.Widen(setup.Window)
	s.lock.Lock()
	if s.beacon != nil {
		s.beacon.Close()
	}
	s.lock.Unlock()
	if setup.Mapping != "" {
		s.pmi = mpi.NewServer(setup.Name, setup.Size, setup.Local, setup.Mapping)
	}
	hostfile := s.dir + ".hosts"
	ours := []string{"MPIYARN_HOSTFILE=" + hostfile, markVariable + "=" + strconv.Itoa(s.id), "PWD=" + string(setup.Dir)}
	s.env = environ.Merge(s.hostEnv, setup.Env, ours)
	for _, name := range []string{"HOME", "TMPDIR"} {
		// The user's own folders may not exist here, and another account cannot write them.
		value := environ.Get(s.env, name)
		if _, err := os.Stat(value); err == nil || setup.Own && value == "" {
			continue
		}
		folder := filepath.Join(s.agent.dir, name)
		if own := os.Getenv(name); setup.Own && name == "HOME" && own != "" {
			folder = own
		} else if err := s.mkdir(folder); err != nil {
			return err
		}
		s.env = environ.Merge(s.env, []string{name + "=" + folder})
	}
	return os.WriteFile(hostfile, []byte(setup.Hostfile), 0o600)
}

func (s *step) mkdir(path string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return os.MkdirAll(path, 0o700)
}

// closeAtEnd closes c when the step finishes, or now if it has.
func (s *step) closeAtEnd(c io.Closer) {
	s.lock.Lock()
	defer s.lock.Unlock()
	select {
	case <-s.done:
		c.Close()
	default:
		s.closers = append(s.closers, c)
	}
}

// feed copies the launcher's input to rank 0.
func (s *step) feed(input io.Reader) {
	select {
	case pipe := <-s.stdin:
		_, _ = io.Copy(pipe, input)
		pipe.Close()
	case <-s.done:
	}
}

// survey returns a function that watches for a moment which ranks use the CPU.
func (s *step) survey() func() *wire.Answer {
	before := map[*rank]int{}
	for _, r := range s.ranks {
		if r.alive() {
			before[r] = proc.CPUTicks(r.Pid)
		}
	}
	return func() *wire.Answer {
		time.Sleep(300 * time.Millisecond)
		answer := &wire.Answer{}
		for r, ticks := range before {
			if answer.Alive = append(answer.Alive, r.Rank.Rank); proc.CPUTicks(r.Pid) > ticks {
				answer.Busy = append(answer.Busy, r.Rank.Rank)
			}
		}
		return answer
	}
}

// finish ends all that the step started, sends the last of its output, and removes its files.
func (s *step) finish() {
	children := slices.Clone(s.helpers)
	for _, r := range s.ranks {
		children = append(children, r.Child)
	}
	s.lock.Lock()
	close(s.done)
	s.lock.Unlock()
	for _, child := range children {
		child.Signal(syscall.SIGKILL)
	}
	for _, child := range children {
		<-child.Done
	}
	if len(children) > 0 {
		s.parent.KillOrphans(s.owns, 5*time.Second)
	}
	s.pumps.Wait()
	for _, c := range s.closers {
		c.Close()
	}
	if s.setup != nil && s.setup.Finding.Family.SpeaksPMI() {
		removeSegments()
	}
	if s.setup != nil {
		_ = os.Remove(s.dir + ".hosts")
		removeAll(s.dir)
	}
	s.mu.Lock()
	delete(s.steps, s.id)
	s.mu.Unlock()
	s.send(wire.Message{Kind: wire.Finished})
}

// owns reports whether an orphan is this step's. One that has cleared its
// environment could be anyone's, and goes with the last step that is running.
func (s *step) owns(pid int) bool {
	id, err := strconv.Atoi(environ.Get(proc.Environ(pid), markVariable))
	s.mu.Lock()
	defer s.mu.Unlock()
	return id == s.id || err == nil && s.steps[id] == nil || len(s.steps) == 1
}
