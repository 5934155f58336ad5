// Scale measures the real launcher, negotiation and SSH code against simulated
// agents, which speak the real protocol from other processes but start no ranks.
package main

import (
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
)

const runs = 3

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
		compare("quiet")
		compare("flood")
	}
}

// compare runs both sizes in turn, and prints the medians with their ratios.
func compare(program string) {
	sizes, names := []int{1000, 10_000}, []string{"seconds until all run", "seconds to cancel", "MB at the launcher's peak"}
	var figures [2][3][runs]float64
	for i := range runs {
		for size, n := range sizes {
			figures[size][0][i], figures[size][1][i], figures[size][2][i] = run(n, program)
		}
	}
	fmt.Printf("simulated %s ranks in %d and %d containers\n", program, sizes[0], sizes[1])
	for i, name := range names {
		few, many := slices.Sorted(slices.Values(figures[0][i][:])), slices.Sorted(slices.Values(figures[1][i][:]))
		fmt.Printf("  %-26s %6.2f (%.2f to %.2f)  %6.2f (%.2f to %.2f)  ratio %.1f\n",
			name, few[runs/2], few[0], few[runs-1], many[runs/2], many[0], many[runs-1], many[runs/2]/few[runs/2])
	}
}

// run measures one job. Ranks that flood have a reader that stalls.
func run(n int, program string) (starting, ending, peakMB float64) {
	records := record.Store{Dir: must(os.MkdirTemp("", "scale"))}
	defer os.RemoveAll(records.Dir)
	shape, began := allocator.Shape{Min: n, Max: n, PerRank: allocator.Resources{CPUs: 1}}, time.Now()
	client := must(launcher.Start(launcher.Spec{
		Records: records, Request: allocator.Request{Shapes: []allocator.Shape{shape}}, Heartbeat: time.Minute, StartTimeout: time.Minute, KeepOutput: 4 << 20, KeepJobs: 1, KeepTime: time.Hour,
		Order: &launcher.Order{Env: os.Environ(), Steps: []launcher.Step{{Programs: []launcher.Program{{Argv: []string{program}, Shape: shape}}, MPI: mpi.None, Limits: launcher.Limits{Grace: time.Minute}}}},
	}))
	job := records.Follow(client.ID)
	await := func(done func() bool) {
		for _, _ = job.Read(); !done(); _, _ = job.Read() {
			time.Sleep(20 * time.Millisecond)
		}
	}
	await(func() bool { return job.Status.State == record.Running || job.Status.State.Ended() })
	if starting = time.Since(began).Seconds(); job.Status.Acquired != n || job.Status.State != record.Running {
		log.Fatalf("the job is %s: %s", job.Status.State, job.Status.Reason)
	}
	time.Sleep(3 * time.Second)
	pid := strings.Fields(string(must(os.ReadFile(records.Path(client.ID) + "/lease"))))[1]
	_, peak, _ := strings.Cut(string(must(os.ReadFile("/proc/"+pid+"/status"))), "VmHWM:")
	began = time.Now()
	client.Close()
	await(func() bool { return job.Status.State.Ended() })
	return starting, time.Since(began).Seconds(), must(strconv.ParseFloat(strings.Fields(peak)[0], 64)) * 1024 / 1e6
}
