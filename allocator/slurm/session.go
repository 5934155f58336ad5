package slurm

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"os"
	"regexp"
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

// holder is salloc's command. It holds the allocation until its input ends, as that does when we die.
const holder = `echo "$SLURM_JOB_ID $SLURM_JOB_NODELIST $SLURM_TASKS_PER_NODE"; read -r _ || :`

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
	if s.salloc, err = pipe.Start(command(context.WithoutCancel(ctx), "salloc", s.sallocArgs()...), &pipe.Words{}); err != nil {
		return nil, err
	}
	go func() {
		line, _ := pipe.ReadLine(s.salloc.File)
		s.granted <- line
		job.Wake()
	}()
	return s, nil
}

func (s *session) sallocArgs() []string {
	req := s.job.Request
	size := allocator.Resources{}.Plus(req.RanksPerContainer, largest(req))
	least, most := req.Ranks()
	free := len(req.Place(slices.Clone(s.hosts), req.Shapes[0].Size, req.Containers(most), nil, false))
	tasks := 0 // one for each container
	for _, shape := range req.Shapes {
		tasks += req.Containers(shape.Min)
	}
	if least < most {
		tasks = max(tasks, free)
	}
	var excluded []string
	if s.hosts == nil { // they are private
		excluded = req.Exclude
	}
	for _, h := range s.hosts {
		if !req.Allows(h) {
			excluded = append(excluded, h.Name)
		}
	}
	// Packed, the tasks that Slurm reports for each host would pass over --ntasks-per-node.
	args := []string{"--no-bell", "--distribution=block,NoPack"}
	if req.Elastic { // it can do without a node that fails
		args = append(args, "--no-kill")
	}
	for _, flag := range [][2]any{
		{"ntasks", tasks}, {"cpus-per-task", size.CPUs}, {"gpus-per-task", size.GPUs}, {"ntasks-per-node", min(req.MaxRanksPerHost/req.RanksPerContainer, tasks)},
		{"mem-per-cpu", (size.MemoryMiB + int64(size.CPUs) - 1) / int64(size.CPUs)}, {"time", int(math.Ceil(req.Time.Minutes()))},
		{"job-name", req.Name}, {"partition", req.Queue}, {"account", req.Account}, {"priority", req.Priority},
		{"constraint", req.NodeLabel}, {"exclude", strings.Join(excluded, ",")}, {"comment", s.handle},
	} {
		if value := fmt.Sprint(flag[1]); value != "" && value != "0" {
			args = append(args, fmt.Sprintf("--%s=%s", flag[0], value))
		}
	}
	return slices.Concat(args, s.options.Args, []string{"/bin/sh", "-c", holder})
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

var jobNumber = regexp.MustCompile(`job allocation (\d+)`)

// await looks whether salloc has an answer.
func (s *session) await(ctx context.Context) error {
	if m := jobNumber.FindStringSubmatch(s.salloc.Errors.String()); m != nil {
		s.id = m[1]
	}
	select {
	case line := <-s.granted:
		parts := strings.Fields(line)
		if len(parts) == 3 {
			return s.moveIn(ctx, parts[0], parts[1], parts[2])
		}
		s.salloc.End(time.Second)
		if s.id != "" {
			if err := s.check(ctx); err != nil {
				return err
			}
		}
		return allocator.Errorf(allocator.Refused, "Slurm refused the job: %s", strings.ReplaceAll(s.salloc.Errors.String(), "salloc: error: ", "")).
			Hintf("`mpiyarn hosts` shows what there is, and `mpiyarn hosts --queues` where you may submit")
	default:
		return nil
	}
}

// moveIn takes the allocation that salloc got, with a task for each container.
func (s *session) moveIn(ctx context.Context, id, nodes, tasks string) error {
	env := map[string]string{"SLURM_JOB_NODELIST": nodes, "SLURM_TASKS_PER_NODE": tasks}
	hosts, err := allocatedHosts(func(name string) string { return env[name] }, 1)
	if err != nil {
		return err
	}
	s.gpus = countGPUs(ctx, id, hosts)
	req := s.job.Request
	for i, h := range hosts {
		if each := largest(req).GPUs * req.RanksPerContainer; each > 0 && h.Capacity.GPUs > 0 { // those tasks are counted by CPUs alone
			hosts[i].Slots = h.Capacity.GPUs / each
		}
		hosts[i].Slots *= req.RanksPerContainer
	}
	return s.settle(id, hosts)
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
