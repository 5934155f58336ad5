package slurm

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
)

// holder is salloc's command. It holds the allocation until its input ends, as that does when we die.
const holder = `echo "$SLURM_JOB_ID $SLURM_JOB_NODELIST $SLURM_TASKS_PER_NODE"; read -r _ || :`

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
