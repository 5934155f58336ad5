package slurm

import (
	"fmt"
	"testing"
)

func TestNodes(t *testing.T) {
	for line, want := range map[string]string{
		"NodeName=g1 CPUAlloc=2 CPUTot=8 Gres=gpu:a100:4 RealMemory=1000 AllocMem=10 State=MIXED AllocTRES=cpu=2,gres/gpu=1": "true {1000 8 4} {10 2 1}",
		"NodeName=c1 CPUTot=8 RealMemory=1 State=IDLE+CLOUD+POWERED_DOWN":                                                    "true {0 8 0} {0 0 0}",
		"NodeName=d1 CPUTot=8 State=IDLE+DRAIN Reason=bad disk":                                                              "false {0 8 0} {0 0 0}",
	} {
		h := parseNode(fields(line))
		if got := fmt.Sprintf("%v {%d %d %d} {%d %d %d}", h.Usable, h.Capacity.MemoryMiB, h.Capacity.CPUs, h.Capacity.GPUs, h.Used.MemoryMiB, h.Used.CPUs, h.Used.GPUs); got != want {
			t.Errorf("%s: got %s", line, got)
		}
	}
}

func FuzzCounts(f *testing.F) {
	f.Add("2(x3),1", uint8(4))
	f.Fuzz(func(t *testing.T, text string, hosts uint8) {
		parseNode(fields(text))
		if counts := parseCounts(text, int(hosts)); counts != nil && len(counts) != int(hosts) {
			t.Errorf("%q gave %v for %d hosts", text, counts, hosts)
		}
	})
}
