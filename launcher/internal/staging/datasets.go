package staging

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/loop"
	"github.com/mpiyarn/mpiyarn/launcher/internal/spec"
	"github.com/mpiyarn/mpiyarn/launcher/internal/stage"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// sources holds, by URL, what a step uses in the cluster's file system.
type sources map[string]source

type source struct {
	files  []stage.File
	ticket []byte
}

// urlsOf returns what a step uses in the cluster's file system, and whether each is an input.
func urlsOf(step *spec.Step) map[string]bool {
	isInput := map[string]bool{}
	for _, c := range step.Send {
		if strings.Contains(c.Source, "://") {
			isInput[c.Source] = true
		}
	}
	for _, d := range step.Inputs {
		isInput[d.URL] = true
	}
	for _, d := range step.Outputs {
		isInput[d.URL] = false
	}
	return isInput
}

// CheckDatasets looks whether the steps' inputs are there, and their outputs are not.
// Unlike the other methods it waits, so only the background may call it.
func (s *Stager) CheckDatasets(ctx context.Context, steps []spec.Step) error {
	for i := range steps {
		if _, err := s.lookUp(ctx, urlsOf(&steps[i])); err != nil {
			return err
		}
	}
	return nil
}

// Resolve makes that check for the attempt's own step, and keeps what it finds.
func (s *Staging) Resolve(done func(error)) {
	urls := urlsOf(s.plan.Step)
	if len(urls) == 0 {
		done(nil)
		return
	}
	var found sources
	loop.Call(s.Loop, func() (err error) {
		found, err = s.lookUp(s.ctx, urls)
		return err
	}, func(err error) {
		s.sources = found
		done(err)
	})
}

func (s *Stager) lookUp(ctx context.Context, isInput map[string]bool) (sources, error) {
	found := sources{}
	for _, url := range slices.Sorted(maps.Keys(isInput)) {
		store, err := s.OpenStore()
		if err != nil {
			return nil, err
		}
		files, err := list(ctx, store, url, isInput[url])
		if err != nil {
			return nil, err
		}
		ticket, err := store.Ticket(ctx, url)
		if err != nil {
			return nil, err
		}
		found[url] = source{files, ticket}
	}
	return found, nil
}

func list(ctx context.Context, store stage.Store, url string, isInput bool) ([]stage.File, error) {
	files, err := store.List(ctx, url)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case err != nil && !missing:
		return nil, err
	case isInput && len(files) == 0:
		return nil, allocator.Errorf(allocator.Refused, "the input %s does not exist, or has no files", url).
			Hintf("check it with `hdfs dfs -ls`")
	case !isInput && !missing:
		return nil, allocator.Errorf(allocator.Refused, "the output %s exists already", url).
			Hintf("remove it, or choose another name")
	}
	return files, nil
}

func (s *Staging) hasDatasets() bool { return len(s.plan.Step.Inputs)+len(s.plan.Step.Outputs) > 0 }

// dataOn returns the folder that has a host's share of the attempt's datasets.
func (s *Staging) dataOn(h *Host) stage.Folder {
	return remote(h.Agent, "data-"+strconv.Itoa(s.plan.ID), &h.moved)
}

// Download has each host fetch its share of the inputs, and puts the local paths in its commands.
func (s *Staging) Download(done func(error)) {
	if !s.hasDatasets() {
		done(nil)
		return
	}
	shares := s.dealInputs()
	download := func(h *Host, finished func(error)) {
		var dir string
		loop.Call(s.Loop, func() (err error) {
			dir, err = s.downloadTo(h, shares[h])
			return err
		}, func(err error) {
			s.nameDatasets(h, dir)
			finished(err)
		})
	}
	s.showProgress("copying")
	loop.All(s.hosts, download, func(err error) {
		s.HideProgress()
		done(err)
	})
}

// dealInputs returns each host's files of each input.
func (s *Staging) dealInputs() map[*Host][][]stage.File {
	var names []string
	for _, h := range s.hosts {
		names = append(names, h.Name)
	}
	shares := map[*Host][][]stage.File{}
	for _, d := range s.plan.Step.Inputs {
		files := slices.DeleteFunc(slices.Clone(s.sources[d.URL].files), isHidden)
		dealt := stage.Deal(files, names)
		if d.Whole {
			dealt = slices.Repeat(stage.Deal(files, names[:1]), len(names))
		} else if len(files) < len(names) {
			s.notify.Printf(spec.Note, "input %s has %s for %d hosts, so some get an empty one",
				d.Name, allocator.Count(len(files), "file"), len(names))
		}
		for i, h := range s.hosts {
			shares[h] = append(shares[h], dealt[i])
		}
	}
	return shares
}

// isHidden reports whether Hadoop's own tools pass over a file, as they do _SUCCESS and .part.crc.
func isHidden(f stage.File) bool {
	return strings.Contains("/"+f.Name, "/_") || strings.Contains("/"+f.Name, "/.")
}

func (s *Staging) downloadTo(h *Host, shares [][]stage.File) (dir string, err error) {
	data := s.dataOn(h)
	dir, err = data.Path(s.ctx)
	for i, d := range s.plan.Step.Inputs {
		if err == nil {
			err = data.Download(s.ctx, stage.Joined, shares[i], d.Name, s.sources[d.URL].ticket)
		}
	}
	if err != nil {
		return "", allocator.Errorf(record.Transfer, "host %s could not read its input: %v", h.Name, err)
	}
	return dir, nil
}

func (s *Staging) nameDatasets(h *Host, dir string) {
	for _, d := range slices.Concat(s.plan.Step.Inputs, s.plan.Step.Outputs) {
		for _, argv := range h.Commands {
			for i := range argv {
				argv[i] = strings.ReplaceAll(argv[i], "{"+d.Name+"}", filepath.Join(dir, d.Name))
			}
		}
	}
}

// upload has each host write its part of the outputs, one output after another.
func (s *Staging) upload(outputs []spec.Dataset, done func(error)) {
	if len(outputs) == 0 {
		done(nil)
		return
	}
	d := outputs[0]
	url := strings.TrimSuffix(d.URL, "/")
	next := func(err error) {
		if err != nil {
			done(allocator.Errorf(record.Transfer, "the upload to %s failed: %v", d.URL, err).
				Hintf("the data is now in %s", path.Join(s.resultsDir(), "HOST", d.Name)))
			return
		}
		s.upload(outputs[1:], done)
	}
	s.onEachHost(func(h *Host) error {
		return s.dataOn(h).Upload(s.ctx, d.Name, url+"/"+h.Name, s.sources[d.URL].ticket)
	}, func(err error) {
		if err != nil {
			next(err)
			return
		}
		loop.Call(s.Loop, func() error { return s.markWhole(url) }, next)
	})
}

// markWhole does as Hadoop's tools do for an output that has all its parts.
func (s *Staging) markWhole(url string) error {
	store, err := s.OpenStore()
	if err != nil {
		return err
	}
	return store.Create(s.ctx, url+"/_SUCCESS", strings.NewReader(""), 0)
}
