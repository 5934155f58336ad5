package launcher

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/stage"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// resolved holds, by URL, what a step uses in the cluster's file system.
type resolved map[string]source

type source struct {
	files  []stage.File
	ticket []byte
}

// resolve lists a step's inputs, and checks that its outputs are not there yet.
func (j *job) resolve(ctx context.Context, step *Step) (resolved, error) {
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
	all := resolved{}
	for url, input := range isInput {
		store, err := j.store()
		if err != nil {
			return nil, err
		}
		files, err := store.List(ctx, url)
		switch missing := errors.Is(err, fs.ErrNotExist); {
		case input && (missing || err == nil && len(files) == 0):
			return nil, allocator.Errorf(allocator.Refused, "the input %s does not exist, or has no files", url).Hintf("check it with `hdfs dfs -ls`")
		case !input && err == nil:
			return nil, allocator.Errorf(allocator.Refused, "the output %s exists already", url).Hintf("remove it, or choose another name")
		case err != nil && !missing:
			return nil, err
		}
		ticket, err := store.Ticket(ctx, url)
		if err != nil {
			return nil, err
		}
		all[url] = source{files, ticket}
	}
	return all, nil
}

func (l *launch) dataOn(h *host, moved *atomic.Int64) stage.Folder {
	return h.members[0].agent.remote("data-"+strconv.Itoa(l.id), moved)
}

// download has each host fetch its share of the inputs, and puts the local paths in the arguments.
func (l *launch) download() error {
	if len(l.step.Inputs)+len(l.step.Outputs) == 0 {
		return nil
	}
	var names []string
	for _, h := range l.hosts {
		names = append(names, h.name)
	}
	shares := map[Dataset][][]stage.File{}
	for _, d := range l.step.Inputs {
		// Hadoop's own tools pass over markers and checksums, such as _SUCCESS and .part.crc.
		files := slices.DeleteFunc(slices.Clone(l.data[d.URL].files), func(f stage.File) bool {
			return strings.Contains("/"+f.Name, "/_") || strings.Contains("/"+f.Name, "/.")
		})
		if shares[d] = stage.Deal(files, names); d.Whole {
			shares[d] = slices.Repeat(stage.Deal(files, names[:1]), len(names))
		} else if len(files) < len(names) {
			l.job.note(l.task, "input %s has %s for %d hosts, so some get an empty one", d.Name, allocator.Count(len(files), "file"), len(names))
		}
	}
	return l.eachHost(func(h *host) error {
		data := l.dataOn(h, &atomic.Int64{})
		dir, err := data.Path(l.ctx)
		for _, d := range l.step.Inputs {
			if err == nil {
				err = data.Download(l.ctx, stage.Joined, shares[d][slices.Index(names, h.name)], d.Name, l.data[d.URL].ticket)
			}
		}
		if err != nil {
			return allocator.Errorf(record.Transfer, "host %s could not read its input: %v", h.name, err)
		}
		for _, argv := range h.commands {
			for i := range argv {
				for _, d := range slices.Concat(l.step.Inputs, l.step.Outputs) {
					argv[i] = strings.ReplaceAll(argv[i], "{"+d.Name+"}", filepath.Join(dir, d.Name))
				}
			}
		}
		return nil
	})
}

// upload has each host write its part of the outputs, and then marks them whole as Hadoop's tools do.
func (l *launch) upload() error {
	for _, d := range l.step.Outputs {
		url := strings.TrimSuffix(d.URL, "/")
		err := l.eachHost(func(h *host) error {
			return l.dataOn(h, &atomic.Int64{}).Upload(l.ctx, d.Name, url+"/"+h.name, l.data[d.URL].ticket)
		})
		if store, _ := l.job.store(); err == nil {
			err = store.Create(l.ctx, url+"/_SUCCESS", strings.NewReader(""), 0)
		}
		if err != nil {
			return allocator.Errorf(record.Transfer, "the upload to %s failed: %v", d.URL, err).
				Hintf("the data is now in %s", path.Join(l.resultsDir(), "HOST", d.Name))
		}
	}
	return nil
}
