package allocator_test

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/allocator/local"
	"github.com/mpiyarn/mpiyarn/allocator/pool"
	"github.com/mpiyarn/mpiyarn/allocator/slurm"
	"github.com/mpiyarn/mpiyarn/allocator/yarn"
	"github.com/mpiyarn/mpiyarn/hostfile"
)

// TestMain is also the agent, which says its keys and echoes.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != "agent" {
		os.Exit(m.Run())
	}
	a, err := map[string]func() (allocator.Arrival, error){"local": local.Arrive, "pool": pool.Arrive, "slurm": slurm.Arrive, "yarn": yarn.Arrive}[os.Args[2]]()
	if err != nil {
		panic(err)
	}
	fmt.Fprintln(a.Conn, a.Keys)
	_, _ = io.Copy(a.Conn, a.Conn)
}

// TestConformance holds a backend to the contract. It is local unless MPIYARN_BACKEND
// names another, as it does when the tests of cmd/mpiyarn run this on the testbed.
func TestConformance(t *testing.T) {
	name, state := cmp.Or(os.Getenv("MPIYARN_BACKEND"), "local"), filepath.Join(t.TempDir(), "pool.json")
	t.Run(name, func(t *testing.T) {
		conform(t, func() (allocator.Backend, error) {
			switch name {
			case "pool":
				hosts, err := hostfile.ParseList("n[1-4]:4")
				return pool.New(pool.Options{Hosts: hosts, StateFile: state, LoginTimeout: time.Minute}), err
			case "slurm":
				return slurm.New(slurm.Options{}), nil
			case "yarn":
				return yarn.New(yarn.Options{ConfDir: yarn.ConfDir(), Patience: time.Minute})
			}
			return local.New(), nil
		})
	})
}

type job struct {
	*testing.T
	*allocator.Negotiator
	backend allocator.Backend
	session allocator.Session
	bounded bool
	handle  string
	held    []allocator.Container
	agents  map[string]io.ReadWriteCloser
}

func (j *job) must(err error) {
	if j.Helper(); err != nil {
		j.Fatal(err)
	}
}

// open asks for containers of which a test cluster holds 16.
func open(t *testing.T, backend func() (allocator.Backend, error), n int) *job {
	j := &job{T: t, agents: map[string]io.ReadWriteCloser{}}
	var err error
	j.backend, err = backend()
	j.must(err)
	req := allocator.Request{Name: "conformance", HostFailures: 3, Shapes: []allocator.Shape{{Min: n, Max: n, PerRank: allocator.Resources{CPUs: 4}}}}
	terms, err := j.backend.Terms(t.Context(), req)
	j.must(err)
	terms.DefaultMemoryMiB *= 4
	req, _, err = allocator.Fit(req, terms)
	j.must(err)
	self, _ := os.Executable()
	j.session, err = j.backend.Open(t.Context(), allocator.Job{
		ID: t.Name(), Request: req, Binary: self, Keys: "the-keys", Heartbeat: time.Minute, StartTimeout: time.Minute, Wake: func() {}, Remember: func(h string) { j.handle = h },
	})
	j.must(err)
	j.Negotiator, j.bounded = allocator.NewNegotiator(req, terms, 1, time.Now()), !terms.Unbounded
	return j
}

func (j *job) until(done func() bool) {
	for began := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		plan, err := j.Plan(time.Now())
		j.must(err)
		news, err := j.session.Exchange(j.Context(), plan)
		j.must(err)
		j.Observe(news, time.Now())
		for _, c := range j.Changes() {
			if c.Kind == allocator.Assigned {
				j.held = append(j.held, c.Container)
			}
		}
		if time.Since(began) > time.Minute {
			j.Fatalf("it stays at %d containers: %s", len(j.held), j.Waiting(time.Now()))
		}
	}
}

func (j *job) whole() bool {
	acquired, needed := j.Progress()
	return acquired == needed
}

func (j *job) wholeOrWaiting() bool { return j.whole() || j.Waiting(time.Now()) != "" }

// acquire waits for all containers. On this machine a container is nothing
// but its agent's process, so there it also starts the agent.
func (j *job) acquire() {
	j.until(j.whole)
	if !j.bounded {
		j.startAgents()
	}
}

func (j *job) startAgents() {
	var firsts []allocator.Container
	for _, c := range j.held {
		if j.agents[c.Agent] == nil && !slices.ContainsFunc(firsts, sameAgent(c)) {
			firsts = append(firsts, c)
		}
	}
	for i, dial := range j.session.Launch(firsts) {
		conn, err := dial(j.Context())
		j.must(err)
		j.agents[firsts[i].Agent] = conn
	}
}

func sameAgent(c allocator.Container) func(allocator.Container) bool {
	return func(other allocator.Container) bool { return other.Agent == c.Agent }
}

// hangUp does to the agents what the launcher's death does.
func (j *job) hangUp() {
	for _, conn := range j.agents {
		conn.Close()
	}
}

func (j *job) close() {
	j.must(j.session.Close(context.Background(), allocator.Outcome{Succeeded: true}))
}

// expectAllFree shows that a cluster can grant all that it has, or that this machine has no agent left.
func expectAllFree(t *testing.T, backend func() (allocator.Backend, error)) {
	j := open(t, backend, 16)
	defer j.close()
	if j.bounded {
		j.until(j.whole)
		return
	}
	for began := time.Now(); children() != ""; time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > 10*time.Second {
			t.Fatalf("these agents are left: %s", children())
		}
	}
}

func children() string {
	var pids []byte
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		pids = append(pids, text...)
	}
	return string(pids)
}

func conform(t *testing.T, backend func() (allocator.Backend, error)) {
	part := func(name string, test func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			test(t)
			expectAllFree(t, backend)
		})
	}
	part("full grant", func(t *testing.T) {
		j := open(t, backend, 6)
		defer j.close()
		defer j.hangUp()
		j.acquire()
		j.startAgents()
		for _, conn := range j.agents {
			lines := bufio.NewReader(conn)
			keys, _ := lines.ReadString('\n')
			fmt.Fprintln(conn, "\x00\xff echo")
			if echo, _ := lines.ReadString('\n'); keys+echo != "the-keys\n\x00\xff echo\n" {
				t.Errorf("the agent said %q", keys+echo)
			}
		}
	})
	part("partial grant", func(t *testing.T) {
		first := open(t, backend, 12)
		first.acquire()
		second := open(t, backend, 6)
		defer second.close()
		second.until(second.wholeOrWaiting)
		if second.whole() == second.bounded {
			t.Errorf("a full cluster granted %d containers", len(second.held))
		}
		first.close()
		second.acquire()
	})
	part("cancel while waiting", func(t *testing.T) {
		first := open(t, backend, 16)
		defer first.close()
		first.acquire()
		second := open(t, backend, 2)
		second.until(second.wholeOrWaiting)
		second.close()
	})
	part("release twice", func(t *testing.T) {
		j := open(t, backend, 2)
		defer j.close()
		j.acquire()
		lost := j.held[0].ID
		j.Fail(allocator.Ending{ID: lost, Cause: allocator.Preempted}, time.Now())
		j.acquire()
		_, err := j.session.Exchange(t.Context(), allocator.Plan{Release: []string{lost, lost}})
		j.must(err)
		if len(j.held) != 3 || j.held[2].ID == lost {
			t.Errorf("the grants were %v", j.held)
		}
	})
	part("withdraw", func(t *testing.T) {
		j := open(t, backend, 16)
		j.acquire()
		j.hangUp()
		keeper, err := backend()
		j.must(err)
		j.must(keeper.Withdraw(t.Context(), j.handle))
	})
}
