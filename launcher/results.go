package launcher

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/stage"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// untilStalled returns a context that ends when nothing has moved for the limit.
func untilStalled(moved *atomic.Int64, limit time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		for last := int64(-1); last != moved.Load(); {
			last = moved.Load()
			select {
			case <-ctx.Done():
				return
			case <-time.After(limit):
			}
		}
		cancel(fmt.Errorf("nothing moved for %s", limit))
	}()
	return ctx, func() { cancel(nil) }
}

func (l *launch) resultsDir() string {
	return filepath.Join(l.task.order.Dir, "mpiyarn-"+l.job.spec.Job.ID+".files")
}

// bringBack saves what the ranks wrote, whatever the outcome. Failing to is a failure.
func (l *launch) bringBack(o record.Outcome) record.Outcome {
	if l.referee == nil || len(l.step.Inputs)+len(l.step.Outputs) == 0 && !slices.ContainsFunc(l.hosts, func(h *host) bool { return h.folder != nil }) {
		return o
	}
	moved, stop := l.showTransfer("saving")
	defer stop()
	if o.Cause == "" {
		if err := l.upload(); err != nil {
			o = OutcomeOf(err)
		}
	}
	ctx, cancel := untilStalled(moved, l.job.spec.StartTimeout)
	defer cancel()
	var total atomic.Int64
	collect := func(h *host, from stage.Folder, patterns []string) error {
		files, left, err := from.Collect(ctx, filepath.Join(l.resultsDir(), h.name), patterns, l.step.FetchLimit)
		if total.Add(int64(files)); left.Files > 0 {
			l.job.note(l.task, "left %s of %d MiB on host %s, such as %s, to stay within --fetch-limit; they are removed when the job ends",
				allocator.Count(left.Files, "file"), left.Bytes>>20, h.name, left.First)
		}
		if err != nil {
			err = allocator.Errorf(record.Transfer, "the files that ranks wrote on host %s could not be brought back: %v", h.name, err)
			l.job.note(l.task, "%v", err)
		}
		return err
	}
	err := l.eachHost(func(h *host) (err error) {
		if data := l.dataOn(h, moved); len(l.step.Inputs)+len(l.step.Outputs) > 0 {
			if o.Cause != "" && len(l.step.Outputs) > 0 {
				_ = collect(h, data, nil)
			}
			_ = data.Remove(ctx)
		}
		if f := h.folder; f != nil {
			f.mu.Lock()
			defer f.mu.Unlock()
			err = collect(h, f.agent.remote(f.name, moved), l.step.Fetch)
		}
		return err
	})
	if n := int(total.Load()); n > 0 && !l.task.order.Batch {
		l.job.note(l.task, "brought back %s to %s", allocator.Count(n, "file"), l.resultsDir())
	}
	if err != nil && o.Cause == "" {
		return OutcomeOf(err)
	}
	return o
}
