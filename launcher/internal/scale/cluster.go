package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
)

const (
	perHost   = 16
	processes = 4
)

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
		c.sockets = append(c.sockets, fmt.Sprintf("@scale-%d-%d", os.Getpid(), i))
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
