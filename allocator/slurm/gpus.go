package slurm

import (
	"cmp"
	"context"
	"regexp"
	"strings"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/hostfile"
)

// jobGPUs are those of an allocation. No variable gives them for each host.
type jobGPUs struct {
	onHost  map[string]int
	perNode bool // the job asked for them by node, as with --gres
}

// countGPUs asks Slurm for a job's GPUs, and notes them in its hosts.
func countGPUs(ctx context.Context, id string, hosts []allocator.Host) jobGPUs {
	lines, _ := ask(ctx, "scontrol", "--all", "--details", "show", "job", id)
	gpus := parseGPUs(lines, id)
	for i, h := range hosts {
		hosts[i].Capacity.GPUs = gpus.onHost[h.Name]
	}
	return gpus
}

var gpuIndexes = regexp.MustCompile(`(?:^|,)gpu[^(,]*\(IDX:([\d,-]+)\)`)

// parseGPUs reads only the lines that follow the id, since that of an array lists all its tasks.
func parseGPUs(lines []string, id string) jobGPUs {
	gpus, job := jobGPUs{onHost: map[string]int{}}, ""
	for _, line := range lines {
		f := fields(line)
		if job = cmp.Or(f["JobId"], job); job != id {
			continue
		}
		gpus.perNode = gpus.perNode || strings.Contains(f["TresPerNode"], "gpu")
		hosts, _ := hostfile.Expand(f["Nodes"])
		for _, m := range gpuIndexes.FindAllStringSubmatch(f["GRES"], -1) {
			indexes, _ := hostfile.Expand("[" + m[1] + "]")
			for _, host := range hosts {
				gpus.onHost[host] += len(indexes)
			}
		}
	}
	return gpus
}

// toName returns how many GPUs a step on these hosts must name to get all that the job has there. Naming
// none, it repeats the job's request: right if that was by node, and too few if it was by task.
func (g jobGPUs) toName(hosts ...string) (n int) {
	for _, host := range hosts {
		if !g.perNode {
			n += g.onHost[host]
		}
	}
	return n
}
