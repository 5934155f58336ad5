// Simulate measures the real launcher, negotiation and SSH code against simulated
// agents, which speak the real protocol from other processes but start no ranks.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
)

const (
	perHost   = 16
	processes = 4
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	switch append(os.Args, "")[1] {
	case "launcher":
		os.Exit(must(launcher.Main(func([]byte) (allocator.Backend, func() (launcher.Store, error), error) { return &cluster{}, nil, nil })))
	case "hosts":
		serveAgents(os.Args[2])
	default:
		for _, program := range []string{"quiet", "flood"} {
			for _, n := range []int{1000, 10_000} {
				took, peak := run(n, program)
				fmt.Printf("simulated: %5d containers, %s ranks: %5.2f s until all run, launcher's peak %4d MB\n", n, program, took.Seconds(), peak)
			}
		}
	}
}

// run returns the time until all ranks run, and the launcher's peak memory. Ranks that flood have a reader that stalls.
func run(n int, program string) (took time.Duration, peakMB int) {
	records := record.Store{Dir: must(os.MkdirTemp("", "simulate"))}
	defer os.RemoveAll(records.Dir)
	shape, began := allocator.Shape{Min: n, Max: n, PerRank: allocator.Resources{CPUs: 1}}, time.Now()
	client := must(launcher.Start(launcher.Spec{
		Records: records, Request: allocator.Request{Shapes: []allocator.Shape{shape}}, Heartbeat: time.Minute, StartTimeout: time.Minute, KeepOutput: 4 << 20, KeepJobs: 1, KeepTime: time.Hour,
		Order: &launcher.Order{Env: os.Environ(), Steps: []launcher.Step{{Programs: []launcher.Program{{Argv: []string{program}, Shape: shape}}, MPI: mpi.None}}},
	}))
	job := records.Follow(client.ID)
	await := func(done func() bool) {
		for _, _ = job.Read(); !done(); _, _ = job.Read() {
			time.Sleep(20 * time.Millisecond)
		}
	}
	await(func() bool { return job.Status.State == record.Running || job.Status.State.Ended() })
	if took = time.Since(began); job.Status.Acquired != n || job.Status.State != record.Running {
		log.Fatalf("the job is %s: %s", job.Status.State, job.Status.Reason)
	}
	time.Sleep(5 * time.Second)
	pid := strings.Fields(string(must(os.ReadFile(records.Path(client.ID) + "/lease"))))[1]
	_, peak, _ := strings.Cut(string(must(os.ReadFile("/proc/"+pid+"/status"))), "VmHWM:")
	client.Close()
	await(func() bool { return job.Status.State.Ended() })
	return took, must(strconv.Atoi(strings.Fields(peak)[0])) * 1024 / 1e6
}

// A cluster grants at once, with an agent for each container as on YARN.
type cluster struct {
	allocator.Backend
	sockets []string
	granted int
}

func (*cluster) Terms(_ context.Context, req allocator.Request) (terms allocator.Terms, err error) {
	for i := range req.Shapes[0].Max/perHost + 1 {
		terms.Hosts = append(terms.Hosts, allocator.Host{Name: fmt.Sprint("h", i), Usable: true, Slots: perHost})
	}
	return terms, nil
}

func (c *cluster) Open(_ context.Context, job allocator.Job) (allocator.Session, error) {
	for i := range processes {
		c.sockets = append(c.sockets, fmt.Sprintf("@simulate-%d-%d", os.Getpid(), i))
		hosts := exec.Command(job.Binary, "hosts", c.sockets[i])
		keys, ready := must(hosts.StdinPipe()), must(hosts.StdoutPipe())
		must(0, hosts.Start())
		fmt.Fprintln(keys, job.Keys)
		must(ready.Read(make([]byte, 1)))
		go hosts.Wait() //nolint:errcheck // it ends when we do
	}
	return c, nil
}

func (c *cluster) Exchange(_ context.Context, plan allocator.Plan) (allocator.News, error) {
	news := allocator.News{Next: time.Second}
	for _, ask := range plan.Asks {
		for i := 0; ask.Place == allocator.Anywhere && i < ask.Count; i++ {
			id := fmt.Sprint("c", c.granted)
			news.Granted = append(news.Granted, allocator.Container{ID: id, Agent: id, Host: fmt.Sprint("h", c.granted/perHost), Priority: ask.Priority, Size: ask.Size})
			c.granted++
		}
	}
	return news, nil
}

func (c *cluster) Launch(containers []allocator.Container) (dials []allocator.Dial) {
	for i := range containers {
		dials = append(dials, func(context.Context) (io.ReadWriteCloser, error) { return net.Dial("unix", c.sockets[i%processes]) })
	}
	return dials
}

func (*cluster) Close(context.Context, allocator.Outcome) error { return nil }

func serveAgents(socket string) {
	input := bufio.NewReader(os.Stdin)
	keys, listener := strings.TrimSpace(must(input.ReadString('\n'))), must(net.Listen("unix", socket))
	fmt.Println()
	go func() {
		for {
			go agent(must(listener.Accept()), keys)
		}
	}()
	_, _ = io.Copy(io.Discard, input)
}

func agent(conn net.Conn, keys string) {
	link, err := wire.Accept(conn, keys, nil)
	if err != nil {
		return
	}
	defer link.Close()
	link.Send(wire.Message{Kind: wire.Greeting, Hello: &wire.Hello{UID: os.Getuid(), Cores: []int{0}}})
	var setup *wire.Setup
	var rank, credit int
	for floods, asked := false, false; ; {
		m, err := link.Receive()
		reply := func(r wire.Message) { r.Step, r.Rank = m.Step, rank; link.Send(r) }
		switch {
		case err != nil || m.Kind == wire.Quit:
			return
		case m.Kind == wire.Inspect:
			reply(wire.Message{Kind: wire.Reply, Answer: &wire.Answer{Finding: mpi.Finding{Family: mpi.None}}})
		case m.Kind == wire.Prepare:
			setup, credit = m.Setup, m.Setup.Window
			link.Widen(credit)
		case m.Kind == wire.Start:
			rank, floods = m.Ranks[0].Rank, setup.Commands[0][0] == "flood"
		case m.Kind == wire.Credit:
			credit += m.Code
		case m.Kind == wire.Signal:
			floods = false
			reply(wire.Message{Kind: wire.Exited, Exit: &wire.Exit{Started: true, Ours: true}})
		case m.Kind == wire.Finish:
			reply(wire.Message{Kind: wire.Finished})
		}
		for ; floods && credit >= wire.MaxChunk; credit, asked = credit-wire.MaxChunk, false {
			reply(wire.Message{Kind: wire.Output, Code: 1, Data: wire.Chunk()[:wire.MaxChunk]})
		}
		if floods && !asked {
			asked = true
			reply(wire.Message{Kind: wire.Want, Code: wire.MaxChunk})
		}
	}
}
