package simulation

import (
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/spec"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// These tests set the world up by hand, for what must happen at a certain time.

// scenario returns a world of two hosts with two slots each, and a job of that size with no work yet.
func scenario(ranks int) *world {
	w := newWorld(1, true)
	w.manager = &manager{w: w, hosts: []*host{{name: "h1", slots: 2}, {name: "h2", slots: 2}}}
	w.job = baseJob(ranks)
	return w
}

func (w *world) order(ranks int, programs ...*program) *spec.Order {
	order := &spec.Order{Confirms: true, Batch: len(programs) > 1}
	for i, p := range programs {
		step := w.addProgram(p, allocator.Shape{Min: ranks, Max: ranks})
		if order.Batch {
			step.Line = i + 1
			step.LogFile = "out"
		}
		order.Steps = append(order.Steps, *step)
	}
	return order
}

// ends runs the world, checks the cause of the job's end, and returns its status.
func (w *world) ends(t *testing.T, cause allocator.Cause) *record.Status {
	t.Helper()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("\n%s", w.transcript)
		}
	})
	w.run()
	if len(w.broken) > 0 {
		t.Fatal(w.broken)
	}
	status := w.checkEndsAreFinal()
	if got := status.Outcome(); got.Cause != cause {
		t.Fatalf("the job ended with %+v, and not with the cause %q", got, cause)
	}
	return status
}

func (w *world) ranksAlive() (alive int) {
	for _, l := range w.launches {
		for _, r := range l.ranks {
			if r.ended == nil {
				alive++
			}
		}
	}
	return alive
}

func TestAnElasticJobRefusesALineThatItsHostsCannotHold(t *testing.T) {
	w := scenario(4)
	w.job.Request.Shapes[0].Min = 1
	w.job.Request.Elastic = true
	w.job.Request.MaxRanksPerHost = 1
	w.job.Order = w.order(3, &program{}, &program{})
	w.ends(t, allocator.Refused)
	if w.manager.opened {
		t.Error("it was refused only after it had gone to the manager")
	}
}

func TestAnElasticJobThatCannotGrowTimesOut(t *testing.T) {
	w := scenario(4)
	w.job.Request.Shapes[0].Min = 1
	w.job.Request.Elastic = true
	w.job.Request.AcquireTimeout = 3 * time.Second
	w.manager.hosts[1].used = 2 // by another job
	w.job.Order = w.order(4, &program{}, &program{})
	w.ends(t, allocator.AcquireTimeout)
}

func TestSuspendingStopsTheClockOfAHungMpirun(t *testing.T) {
	w := scenario(2)
	w.job.Order = w.order(2, &program{usesMpirun: true, mpirunHangs: true})
	w.After(10*time.Second, func() { w.clients[0].Signal(syscall.SIGTSTP) })
	w.After(time.Hour, func() { w.clients[0].Signal(syscall.SIGCONT) })
	status := w.ends(t, record.MpirunFailed)
	if took := status.Ended.Sub(epoch) - time.Hour; took < 40*time.Second || took > 70*time.Second {
		t.Errorf("it ended %s after it was resumed, with about 50s of its --start-timeout left", took)
	}
}

func TestASuspendedStepDoesNotStart(t *testing.T) {
	w := scenario(1)
	w.script.inParallel = true
	w.script.orders = []*spec.Order{w.order(1, &program{takes: time.Minute}), w.order(1, &program{})}
	w.After(20*time.Second, func() { w.clients[2].Signal(syscall.SIGTSTP) })
	w.After(time.Hour, func() { w.clients[2].Signal(syscall.SIGCONT) })
	if started := w.ends(t, "").Steps[1].Started.Sub(epoch); started < time.Hour {
		t.Errorf("it started after %s", started)
	}
}

func TestLimitsAndTheManagerDoNotWaitForTheRecordsDisk(t *testing.T) {
	w := scenario(2)
	w.job.Limits.Time = 8 * time.Second
	w.job.Order = w.order(1, &program{takes: 2 * time.Second}, &program{takes: time.Hour})
	w.After(time.Second/2, func() { w.record.stalled.begin(w.virtualLoop, time.Hour) })
	w.After(20*time.Second, func() {
		if w.ranksAlive() > 0 || !w.manager.closed || w.clients[0].result == nil {
			w.breaks("after 20s, with a limit of 8s, the job has not given all back and told its owner")
		}
	})
	w.ends(t, allocator.TimeLimit)
	if exchanges := len(w.manager.containers[0].heldAt); exchanges < 8 {
		t.Errorf("the manager heard from it %d times in 8s", exchanges)
	}
}

func TestAHostThatCannotStartRanksIsAvoided(t *testing.T) {
	for name, fallsSick := range map[string]time.Duration{"from the start": 0, "later": 10 * time.Second} {
		t.Run(name, func(t *testing.T) {
			w := scenario(4)
			var lines []*program
			for range 100 {
				lines = append(lines, &program{takes: time.Second})
			}
			w.job.Order = w.order(1, lines...)
			for i, p := range lines {
				p.step.Retries = 1
				w.job.Order.Steps[i].Retries = 1
			}
			w.After(fallsSick, func() { w.manager.hosts[0].sick.begin(w.virtualLoop, time.Hour) })
			retried := slices.DeleteFunc(w.ends(t, "").Steps, func(s record.Step) bool { return s.Attempt == 1 })
			if len(retried) > 2 {
				t.Errorf("%d lines were tried on a host of two slots", len(retried))
			}
		})
	}
}

func TestAStalledReaderHoldsUpTheOutput(t *testing.T) {
	w := scenario(1)
	const pieces, pieceSize = 100, 100 << 10
	w.job.Order = w.order(1, &program{pieces: pieces, pieceSize: pieceSize})
	w.After(time.Millisecond, func() { w.clients[0].stdout.stalled.begin(w.virtualLoop, time.Hour) })
	w.After(time.Minute, func() {
		if taken := pieces - len(w.agents[0].shares[1].unsent); taken*pieceSize > 1<<20 {
			w.breaks("the launcher has taken %d pieces that nobody has read", taken)
		}
	})
	w.ends(t, "")
}

func TestAWarningThatKillsIsNoSuccess(t *testing.T) {
	w := scenario(1)
	w.job.Limits = spec.Limits{Time: 30 * time.Second, Signal: syscall.SIGTERM, Before: 20 * time.Second}
	w.job.Order = w.order(1, &program{takes: time.Hour, onSignal: dies})
	w.ends(t, record.Signal)
}

func TestABadOrderFailsOnlyItsClient(t *testing.T) {
	w := scenario(1)
	w.script.orders = []*spec.Order{{Confirms: true}, w.order(1, &program{})}
	w.ends(t, "")
	if bad, good := w.clients[1].result, w.clients[2].result; !strings.Contains(bad.Reason, "no steps") || good.Cause != "" {
		t.Errorf("the clients were told %+v and %+v", bad, good)
	}
}

func TestAFinishedStepIsFreed(t *testing.T) {
	w := scenario(1)
	w.job.Order = w.order(1, &program{pieces: 1}, &program{takes: time.Hour})
	// Only the launcher has this. The step's plan, attempt, writers and staging all lead to it.
	mark := &[64]string{"MARK=1"}
	w.job.Order.Steps[0].Env = mark[:1]
	marked := weak.Make(mark)
	w.After(time.Minute, func() {
		w.job.Order.Steps[0].Env = nil
		if runtime.GC(); marked.Value() != nil {
			w.breaks("the launcher still holds the first step")
		}
	})
	w.ends(t, "")
}
