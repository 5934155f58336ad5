package stage

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"time"
)

const tries = 3

// A Folder is the launcher's handle on a private folder. Each operation makes it if need be.
type Folder struct {
	// Dial opens a stream to Depot.Serve.
	Dial func() (io.ReadWriteCloser, error)
	// Moved counts the bytes that pass through the launcher.
	Moved *atomic.Int64
}

type counted struct {
	io.ReadWriter
	moved *atomic.Int64
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.ReadWriter.Read(p)
	c.moved.Add(int64(n))
	return n, err
}

func (c counted) Write(p []byte) (int, error) {
	c.moved.Add(int64(len(p)))
	return c.ReadWriter.Write(p)
}

func (f Folder) do(ctx context.Context, req request, body func(exchange) error) (res response, err error) {
	for try := 1; ; try++ {
		if res, err = f.once(ctx, req, body); err == nil || try == tries {
			return res, err
		}
		select {
		case <-ctx.Done():
			return res, context.Cause(ctx)
		case <-time.After(time.Duration(try) * 200 * time.Millisecond):
		}
	}
}

// once returns as soon as ctx ends, even if the user's own file does not open, as a FIFO may not.
func (f Folder) once(ctx context.Context, req request, body func(exchange) error) (response, error) {
	type answer struct {
		response
		err error
	}
	answered := make(chan answer, 1)
	go func() {
		res, err := f.exchange(ctx, req, body)
		answered <- answer{res, err}
	}()
	select {
	case a := <-answered:
		return a.response, a.err
	case <-ctx.Done():
		return response{}, context.Cause(ctx)
	}
}

func (f Folder) exchange(ctx context.Context, req request, body func(exchange) error) (res response, err error) {
	stream, err := f.Dial()
	if err != nil {
		return res, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	e := newExchange(counted{stream, f.Moved})
	err = e.Encode(req)
	if err == nil && body != nil {
		err = body(e)
	}
	if err == nil {
		err = e.Decode(&res)
	}
	if res.Err != "" {
		err = errors.New(res.Err)
	}
	return res, err
}

// Path returns where the folder is on its host.
func (f Folder) Path(ctx context.Context) (string, error) {
	res, err := f.do(ctx, request{Op: "path"}, nil)
	return res.Path, err
}

// Put copies a file or tree from here, with its modes and links.
func (f Folder) Put(ctx context.Context, path, name string) error {
	_, err := f.do(ctx, request{Op: "put"}, func(e exchange) error {
		return e.sendBody(func(w io.Writer) error { return pack(w, path, name) })
	})
	return err
}

// Unpack unpacks an archive from here into a folder of the given name.
func (f Folder) Unpack(ctx context.Context, path, name string) error {
	_, err := f.do(ctx, request{Op: "put", Name: name, Source: path}, func(e exchange) error {
		return e.sendBody(func(w io.Writer) error {
			archive, err := os.Open(path)
			if err == nil {
				defer archive.Close()
				_, err = io.Copy(w, archive)
			}
			return err
		})
	})
	return err
}

// Link adds a link to each entry of one of the host's folders, unless the name is taken.
func (f Folder) Link(ctx context.Context, dir string) error {
	_, err := f.do(ctx, request{Op: "link", Source: dir}, nil)
	return err
}

// A Way is how a host takes files from a Store.
type Way string

// The ways.
const (
	Joined   Way = "join"   // into one file
	Copied   Way = "copy"   // as they are
	Unpacked Way = "unpack" // one archive, into a folder
)

// Download has the host read files from a Store.
func (f Folder) Download(ctx context.Context, way Way, files []File, name string, ticket []byte) error {
	req := request{Op: string(way), Name: name, Files: files, Ticket: ticket}
	if way == Unpacked {
		req.Source = files[0].URL
	}
	_, err := f.do(ctx, req, nil)
	return err
}

// Upload has the host write a file or tree to a Store.
func (f Folder) Upload(ctx context.Context, name, url string, ticket []byte) error {
	_, err := f.do(ctx, request{Op: "upload", Name: name, Source: url, Ticket: ticket}, nil)
	return err
}

// Collect brings new and changed files into dir, which it makes only if there are any.
func (f Folder) Collect(ctx context.Context, dir string, patterns []string, limit int64) (files int, left Leftovers, err error) {
	var arrived atomic.Int64 // a transfer that was given up may still be counting
	res, err := f.do(ctx, request{Op: "collect", Patterns: patterns, Limit: limit}, func(e exchange) error {
		arrived.Store(0)
		err := e.receiveBody(func(body io.Reader) error {
			r := bufio.NewReader(body)
			if head, _ := r.Peek(1); len(head) == 0 || head[0] == 0 { // an empty archive is all zeros
				return nil
			}
			return unpackInto(dir, func(string) { arrived.Add(1) }, func(u unpacker) error { return u.tar(r) })
		})
		return errors.Join(err, e.Encode(err == nil))
	})
	return int(arrived.Load()), res.Left, err
}

// Remove deletes the folder.
func (f Folder) Remove(ctx context.Context) error {
	_, err := f.do(ctx, request{Op: "remove"}, nil)
	return err
}
