package staging

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/loop"
	"github.com/mpiyarn/mpiyarn/launcher/internal/spec"
	"github.com/mpiyarn/mpiyarn/launcher/internal/stage"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

func (s *Staging) resultsDir() string {
	return filepath.Join(s.plan.Order.Dir, "mpiyarn-"+s.plan.Job.ID+".files")
}

// Save keeps what the ranks wrote, whether or not they succeeded. Outputs go to the cluster's
// file system only if they did; all else comes back to the user's folder.
func (s *Staging) Save(succeeded bool, done func(error)) {
	if !s.hasDatasets() && !slices.ContainsFunc(s.hosts, (*Host).IsPrivate) {
		done(nil)
		return
	}
	outputs := s.plan.Step.Outputs
	if !succeeded {
		outputs = nil
	}
	s.showProgress("saving")
	s.upload(outputs, func(errUpload error) {
		s.bringBack(succeeded && errUpload == nil, func(err error) {
			s.HideProgress()
			done(cmp.Or(errUpload, err))
		})
	})
}

// A haul is what came back from one folder.
type haul struct {
	files int
	left  stage.Leftovers
	err   error
}

func (s *Staging) bringBack(uploaded bool, done func(error)) {
	files := 0
	fromHost := func(h *Host, finished func(error)) {
		s.clearData(h, uploaded, func(data haul) {
			_ = s.report(h, data) // the step has failed already if anything is collected here
			s.collectFolder(h, func(work haul) {
				files += data.files + work.files
				finished(s.report(h, work))
			})
		})
	}
	loop.All(s.hosts, fromHost, func(err error) {
		if files > 0 && !s.plan.Order.Batch {
			s.notify.Printf(spec.Note, "brought back %s to %s", allocator.Count(files, "file"), s.resultsDir())
		}
		done(err)
	})
}

// clearData removes a host's datasets, after bringing back the outputs unless they were uploaded.
func (s *Staging) clearData(h *Host, uploaded bool, done func(haul)) {
	if !s.hasDatasets() {
		done(haul{})
		return
	}
	loop.Call(s.Loop, func() (got haul) {
		ctx, stop := untilStalled(&h.moved, s.StallLimit)
		defer stop()
		if !uploaded && len(s.plan.Step.Outputs) > 0 {
			got = s.collect(ctx, h, s.dataOn(h), nil)
		}
		if got.err == nil && got.left.Files == 0 { // or else it stays until the job ends
			_ = s.dataOn(h).Remove(ctx)
		}
		return got
	}, done)
}

func (s *Staging) collectFolder(h *Host, done func(haul)) {
	f := h.folder
	if f == nil {
		done(haul{})
		return
	}
	f.lane.Go(func() {
		ctx, stop := untilStalled(&h.moved, s.StallLimit)
		defer stop()
		got := s.collect(ctx, h, remote(f.agent, f.name, &h.moved), s.plan.Step.Fetch)
		s.Loop.Post(func() { done(got) })
	})
}

func (s *Staging) collect(ctx context.Context, h *Host, from stage.Folder, patterns []string) haul {
	files, left, err := from.Collect(ctx, filepath.Join(s.resultsDir(), h.Name), patterns, s.plan.Step.FetchLimit)
	return haul{files, left, err}
}

// report tells the user what did not come back.
func (s *Staging) report(h *Host, got haul) error {
	if left := got.left; left.Files > 0 {
		const words = "left %s of %d MiB on host %s, such as %s, to stay within --fetch-limit; " +
			"they are removed when the job ends"
		s.notify.Printf(spec.Note, words, allocator.Count(left.Files, "file"), left.Bytes>>20, h.Name, left.First)
	}
	if got.err == nil {
		return nil
	}
	const words = "the files that ranks wrote on host %s could not be brought back: %v"
	err := allocator.Errorf(record.Transfer, words, h.Name, got.err)
	s.notify(spec.Note, err.Error())
	return err
}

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
