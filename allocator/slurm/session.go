package slurm

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/allocator/internal/binary"
	"github.com/mpiyarn/mpiyarn/allocator/internal/dialback"
	"github.com/mpiyarn/mpiyarn/allocator/internal/pipe"
	"github.com/mpiyarn/mpiyarn/allocator/internal/wanted"
)

type session struct {
	*backend
	job      allocator.Job
	handle   string
	salloc   *pipe.Process // nil inside a job
	granted  chan string   // the holder's line
	listener *dialback.Listener

	id     string
	slots  []allocator.Host
	asks   wanted.Table
	held   map[string]share
	serial int
	asked  time.Time
	reason string
	pause  time.Duration

	mu    sync.Mutex
	sruns []*pipe.Process
}

// A share is a container's part of one of the slots' hosts.
type share struct {
	host int
	size allocator.Resources
}

// Open asks Slurm for an allocation, unless we are in one.
func (b *backend) Open(ctx context.Context, job allocator.Job) (_ allocator.Session, err error) {
	go binary.Sum(job.Binary) //nolint:errcheck // only a head start
	s := &session{backend: b, job: job, held: map[string]share{}, asked: time.Now()}
	if Inside() {
		return s, s.settle(os.Getenv("SLURM_JOB_ID"), slices.Clone(b.hosts))
	}
	s.handle, s.granted = "mpiyarn-"+rand.Text(), make(chan string, 1)
	job.Remember(s.handle)
	if s.salloc, err = pipe.Start(command(context.WithoutCancel(ctx), "salloc", s.sallocArgs(ctx)...), &pipe.Words{}); err != nil {
		return nil, err
	}
	go func() {
		line, _ := pipe.ReadLine(s.salloc.File)
		s.granted <- line
		job.Wake()
	}()
	return s, nil
}

func (s *session) settle(id string, hosts []allocator.Host) (err error) {
	s.id, s.slots = id, hosts
	toward := hosts[len(hosts)-1].Name
	if s.options.Address == "" { // a node's name need not be one that resolves
		if lines, err := ask(context.Background(), "scontrol", "--oneliner", "show", "node", toward); err == nil && len(lines) > 0 {
			toward = cmp.Or(fields(lines[0])["NodeAddr"], toward)
		}
	}
	s.listener, err = dialback.Listen(s.job, dialback.Options{Address: s.options.Address, Ports: s.options.Ports}, toward)
	return err
}

// check asks Slurm about the job. A controller that does not answer is no news.
func (s *session) check(ctx context.Context) error {
	s.asked = time.Now()
	lines, _ := ask(ctx, "squeue", "--noheader", "--states=all", "--jobs="+s.id, "--format=%A %T %r")
	// The id of one task of an array also names the whole array.
	i := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, s.id+" ") })
	if i < 0 {
		return nil
	}
	state, reason, _ := strings.Cut(lines[i][len(s.id)+1:], " ")
	if s.reason = ""; state == "PENDING" {
		s.reason = fmt.Sprintf("Slurm job %s is pending (%s)", s.id, reason)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var words string
	for _, srun := range s.sruns {
		words += srun.Errors.String()
	}
	return endOf(s.id, state, reason, words)
}

func (s *session) Exchange(ctx context.Context, plan allocator.Plan) (news allocator.News, err error) {
	s.asks.Update(plan)
	news.Next = time.Second
	if s.slots == nil {
		if err := s.await(ctx); err != nil {
			return news, err
		}
	}
	// Polling costs the controller, so a long wait is checked less and less often, and a running job never.
	lostAgent := s.serial > 0 && plan.Waiting && !s.job.Request.Elastic || len(plan.Release) > 0
	if due := time.Since(s.asked) > s.pause; s.id != "" && (lostAgent || due && plan.Waiting && (s.slots == nil || s.serial > 0)) {
		s.pause = min(2*s.pause+time.Second, 30*time.Second)
		if err := s.check(ctx); err != nil {
			return news, err
		}
	}
	if news.Diagnosis = s.reason; s.slots == nil {
		news.Next = min(100*time.Millisecond+s.pause, time.Second)
		return news, nil
	}
	news.Diagnosis, news.Headroom = "", &allocator.Resources{}
	for _, id := range plan.Release {
		if held, ok := s.held[id]; ok {
			h := &s.slots[held.host]
			h.Used, h.UsedSlots = h.Used.Plus(-1, held.size), h.UsedSlots-s.job.Request.RanksPerContainer
			delete(s.held, id)
			news.Ended = append(news.Ended, allocator.Ending{ID: id})
		}
	}
	news.Granted, news.Hosts = s.grant(), slices.Clone(s.slots)
	return news, nil
}

// grant shares out the allocation's slots and GPUs. Slurm has already seen to memory.
func (s *session) grant() (granted []allocator.Container) {
	req := s.job.Request
	has := map[string]int{}
	for _, ask := range s.asks.Asks() {
		for i, h := range s.slots {
			has[h.Name], s.slots[i].Usable = h.UsedSlots, h.Slots > 0 && !s.asks.Avoids(h.Name)
		}
		var need allocator.Resources
		if slices.ContainsFunc(s.slots, func(h allocator.Host) bool { return h.Capacity.GPUs > 0 }) {
			need.GPUs = ask.Size.GPUs
		}
		for _, i := range req.Place(s.slots, need, ask.Count, has, true) {
			s.serial++
			c := allocator.Container{ID: fmt.Sprint(s.id, ".", s.serial), Host: s.slots[i].Name, Agent: s.slots[i].Name, Priority: ask.Priority, Size: ask.Size}
			s.held[c.ID], granted = share{i, need}, append(granted, c)
			s.asks.Granted(c)
		}
		for i, h := range s.slots {
			s.slots[i].Usable = h.Slots > 0
		}
	}
	return granted
}

func (s *session) Close(ctx context.Context, outcome allocator.Outcome) (err error) {
	if s.listener != nil {
		s.listener.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, srun := range s.sruns {
		timer := time.AfterFunc(time.Second, func() { srun.Signal(syscall.SIGTERM) }) // an agent may be on a host that is gone
		srun.End(3 * time.Second)
		timer.Stop()
	}
	if s.salloc == nil {
		return nil
	}
	if s.slots == nil || outcome.Cancelled {
		err = s.Withdraw(ctx, s.handle)
	}
	s.salloc.End(10 * time.Second)
	return err
}
