package stage

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Depot is an agent's private folders.
type Depot struct {
	base      string
	openStore OpenStore

	mu    sync.Mutex
	known map[string]stamp // files that the launcher sent, or has been sent
}

type stamp struct {
	size     int64
	modified time.Time
}

// NewDepot keeps folders below base.
func NewDepot(base string, openStore OpenStore) *Depot {
	return &Depot{base: base, openStore: openStore, known: map[string]stamp{}}
}

func (d *Depot) remember(path string) {
	if info, err := os.Lstat(path); err == nil {
		d.mu.Lock()
		d.known[path] = stamp{info.Size(), info.ModTime()}
		d.mu.Unlock()
	}
}

// Serve handles one request for a folder.
func (d *Depot) Serve(folder string, stream io.ReadWriter) {
	e := newExchange(stream)
	var req request
	if e.Decode(&req) != nil {
		return
	}
	res := response{Path: filepath.Join(d.base, folder)}
	err := os.MkdirAll(res.Path, 0o700)
	target := filepath.Join(res.Path, req.Name)
	switch req.Op {
	case "put":
		err = e.receiveBody(func(body io.Reader) error {
			return unpackInto(target, d.remember, func(u unpacker) error { return u.archive(req.Source, body) })
		})
	case "link":
		err = errors.Join(err, d.link(res.Path, req.Source))
	case "collect":
		res.Left, err = d.collect(e, res.Path, req)
	case "remove":
		err = os.RemoveAll(res.Path)
	case "join", "copy", "unpack", "upload":
		err = errors.Join(err, d.useStore(req, target))
	}
	if err != nil {
		res.Err = err.Error()
	}
	_ = e.Encode(res)
}

// link shows the entries of a folder that can be read here, but not written.
func (d *Depot) link(dir, source string) error {
	entries, err := os.ReadDir(source)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); os.Symlink(filepath.Join(source, entry.Name()), path) == nil {
			d.remember(path)
		}
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// wanted reports whether a pattern matches the file's path, its name, or a folder above it.
func wanted(patterns []string, name string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(pattern string) bool {
		match, _ := filepath.Match(pattern, filepath.Base(name))
		for above := name; above != "." && !match; above = filepath.Dir(above) {
			match, _ = filepath.Match(filepath.Clean(pattern), above)
		}
		return match
	})
}

// collect sends the files that are new or changed. They count as sent only once the launcher has them.
func (d *Depot) collect(e exchange, dir string, req request) (left Leftovers, err error) {
	sent := map[string]stamp{}
	err = e.sendBody(func(body io.Writer) error {
		w := tar.NewWriter(body)
		err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if errors.Is(err, fs.ErrNotExist) {
				return nil // another step has just removed it
			} else if err != nil {
				return err
			}
			name, now := strings.TrimPrefix(path, dir+"/"), stamp{info.Size(), info.ModTime()}
			d.mu.Lock()
			was := d.known[path]
			d.mu.Unlock()
			if info.IsDir() || was == now || !wanted(req.Patterns, name) {
				return nil
			}
			if info.Size() > req.Limit {
				left = Leftovers{left.Files + 1, left.Bytes + info.Size(), name}
				return nil
			}
			req.Limit -= info.Size()
			sent[path] = now
			return packOne(w, path, name, info)
		})
		return errors.Join(err, w.Close())
	})
	var arrived bool
	if err = errors.Join(err, e.Decode(&arrived)); arrived {
		d.mu.Lock()
		defer d.mu.Unlock()
		for path, s := range sent {
			d.known[path] = s
		}
	}
	return left, err
}

func (d *Depot) useStore(req request, target string) error {
	ctx := context.Background() // the agent's end is the end of this too
	store, err := d.openStore(req.Ticket)
	if err != nil {
		return err
	}
	switch req.Op {
	case "upload":
		return upload(ctx, store, target, req.Source)
	case "unpack":
		return unpackInto(target, d.remember, func(u unpacker) error {
			return download(ctx, store, req.Files, func(r io.Reader) error { return u.archive(req.Source, r) })
		})
	}
	return unpackInto(filepath.Dir(target), d.remember, func(u unpacker) error {
		write := func(name string, mode fs.FileMode, files []File) error {
			header := &tar.Header{Typeflag: tar.TypeReg, Name: filepath.Join(filepath.Base(target), name), Mode: int64(mode | 0o600), ModTime: time.Now()}
			return download(ctx, store, files, func(r io.Reader) error { return u.entry(header, r) })
		}
		if req.Op == "join" {
			return write("", 0, req.Files)
		}
		for _, f := range req.Files {
			if err := write(f.Name, f.Mode, []File{f}); err != nil {
				return err
			}
		}
		return nil
	})
}

// download gives read the files, one after another.
func download(ctx context.Context, store Store, files []File, read func(io.Reader) error) error {
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		for _, f := range files {
			content, err := store.Open(ctx, f.URL)
			if err == nil {
				_, err = io.CopyN(w, content, f.Size)
				content.Close()
			}
			if err != nil {
				w.CloseWithError(fmt.Errorf("read %s: %s", f.URL, err.Error())) // not %w: an early EOF must not pass for the end
				return
			}
		}
		w.Close()
	}()
	return read(r)
}

func upload(ctx context.Context, store Store, top, url string) error {
	return filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if path == top && errors.Is(err, fs.ErrNotExist) {
			return nil // this host wrote nothing
		} else if err != nil || info.IsDir() {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		if info, err = f.Stat(); err != nil {
			return err
		}
		return store.Create(ctx, url+strings.TrimPrefix(path, top), f, info.Size())
	})
}
