// Package slurm runs jobs in the enclosing Slurm job, or in one that it asks
// for. One srun starts an agent on each host, so ranks are accounted to that job.
package slurm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/allocator/internal/dialback"
	"github.com/mpiyarn/mpiyarn/allocator/internal/pipe"
	"github.com/mpiyarn/mpiyarn/hostfile"
)

// Options configure the backend.
type Options struct {
	// Args are the user's own for salloc.
	Args []string
	// Address and Ports say where nodes reach this host. Both may be zero.
	Address string
	Ports   [2]int
	// Survey also counts the jobs on each host.
	Survey bool
}

// Backend is one cluster. It serves one job.
type Backend struct {
	options Options
	hosts   []allocator.Host
}

// New returns the cluster that Slurm's commands here talk to.
func New(options Options) *Backend { return &Backend{options: options} }

// Inside reports whether this process is part of a Slurm job.
func Inside() bool { return os.Getenv("SLURM_JOB_ID") != "" }

// Configured reports whether this host has Slurm's commands, and settings for them.
func Configured() bool {
	if _, err := exec.LookPath("salloc"); err != nil {
		return false
	}
	return os.Getenv("SLURM_CONF")+os.Getenv("SLURM_CONF_SERVER") != "" ||
		slices.ContainsFunc([]string{"/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf"}, func(path string) bool {
			_, err := os.Stat(path)
			return err == nil
		})
}

// command leaves out the variables by which an enclosing step, or the user's habits, would change our arguments.
func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		prefix, rest, _ := strings.Cut(entry, "_")
		return slices.Contains([]string{"SQUEUE", "SINFO", "SCANCEL", "SRUN", "PMI", "PMIX"}, prefix) ||
			prefix == "SLURM" && !strings.HasPrefix(rest, "CONF") && !strings.HasPrefix(rest, "JWT=")
	})
	return cmd
}

func ask(ctx context.Context, name string, args ...string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var words pipe.Words
	cmd := command(ctx, name, args...)
	cmd.Stderr = &words
	out, err := cmd.Output()
	if err != nil {
		return nil, allocator.Errorf(allocator.ManagerFailed, "%s failed: %s", name, cmp.Or(words.String(), string(out), err.Error())).
			Hintf("check that sinfo works; to run on this machine, give --backend local")
	}
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' }), nil
}

func largest(req allocator.Request) (size allocator.Resources) {
	size.CPUs = 1
	for _, s := range req.Shapes {
		size = allocator.Resources{MemoryMiB: max(size.MemoryMiB, s.PerRank.MemoryMiB), CPUs: max(size.CPUs, s.PerRank.CPUs), GPUs: max(size.GPUs, s.PerRank.GPUs)}
	}
	return size
}

// Terms lists the enclosing job's hosts, or else the partition's.
func (b *Backend) Terms(ctx context.Context, req allocator.Request) (terms allocator.Terms, err error) {
	terms = allocator.Terms{Polices: true, Fixed: Inside()}
	if Inside() {
		b.hosts, err = allocatedHosts(os.Getenv, largest(req).CPUs)
		terms.Hosts = b.hosts
		return terms, err
	}
	lines, err := ask(ctx, "scontrol", "--oneliner", "show", "node")
	if err != nil {
		return terms, err
	}
	jobs := map[string]int{}
	if b.options.Survey {
		lists, _ := ask(ctx, "squeue", "--noheader", "--states=RUNNING", "--format=%N")
		for _, list := range lists {
			names, _ := hostfile.Expand(list)
			for _, name := range names {
				jobs[name]++
			}
		}
	}
	b.hosts = nil
	for _, line := range lines {
		node := fields(line)
		if h := parseNode(node); req.Queue == "" || strings.Contains(req.Queue, ",") || slices.Contains(strings.Split(node["Partitions"], ","), req.Queue) {
			h.Containers = jobs[h.Name]
			b.hosts = append(b.hosts, h)
		}
	}
	if len(b.hosts) == 0 {
		return terms, allocator.Errorf(allocator.Refused, "Slurm has no partition named %q that you may use", req.Queue).Hintf("`mpiyarn hosts --queues` lists the partitions")
	}
	if terms.Hosts = b.hosts; len(req.Prefer) > 0 {
		terms.Notes = []string{"Slurm chooses the hosts itself, so --prefer has no effect"}
	}
	return terms, nil
}

// Queues lists the partitions.
func (b *Backend) Queues(ctx context.Context) (queues []allocator.QueueInfo, err error) {
	lines, err := ask(ctx, "sinfo", "--noheader", "--all", "--summarize", "--format=%R %a %C %g")
	groups := []string{"all"}
	ids, _ := os.Getgroups()
	for _, id := range append(ids, os.Getgid()) {
		if g, err := user.LookupGroupId(strconv.Itoa(id)); err == nil {
			groups = append(groups, g.Name)
		}
	}
	for _, line := range lines {
		var q allocator.QueueInfo
		var busy, idle, other, total int
		var allowed string
		if _, err := fmt.Sscanf(line, "%s %s %d/%d/%d/%d %s", &q.Name, &q.State, &busy, &idle, &other, &total, &allowed); err == nil {
			q.Used = float64(busy) / float64(max(total, 1))
			q.MaySubmit = q.State == "up" && slices.ContainsFunc(strings.Split(allowed, ","), func(g string) bool { return slices.Contains(groups, g) })
			queues = append(queues, q)
		}
	}
	return queues, err
}

// Withdraw cancels the job that has the handle as its comment.
func (b *Backend) Withdraw(ctx context.Context, handle string) error {
	lines, err := ask(ctx, "squeue", "--noheader", "--user="+strconv.Itoa(os.Getuid()), "--format=%i %k")
	for _, line := range lines {
		if id, comment, _ := strings.Cut(line, " "); comment == handle {
			_, err = ask(ctx, "scancel", id)
		}
	}
	return err
}

// Arrive is how an agent that srun started reaches its launcher.
func Arrive() (a allocator.Arrival, err error) {
	if a.Keys, err = pipe.ReadLine(os.Stdin); err != nil {
		return a, fmt.Errorf("read the job's keys: %w", err)
	}
	a.Conn, err = dialback.Dial(os.Getenv("MPIYARN_LAUNCHER"), os.Getenv("SLURMD_NODENAME"), a.Keys)
	return a, err
}
