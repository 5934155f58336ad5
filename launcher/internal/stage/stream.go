// Package stage moves files to and from the private folders that an agent keeps
// on its host. The launcher holds a Folder; the agent serves it from a Depot.
package stage

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"hash"
	"io"
)

// An exchange is one request, perhaps a body each way, and one response.
type exchange struct {
	*gob.Encoder
	*gob.Decoder
}

func newExchange(stream io.ReadWriter) exchange {
	return exchange{gob.NewEncoder(stream), gob.NewDecoder(stream)}
}

type request struct {
	Op     string
	Name   string // within the folder
	Source string // an archive's own name, a folder to link to, or a URL to upload to
	Files  []File
	Ticket []byte
	// For collect.
	Patterns []string
	Limit    int64
}

type response struct {
	Err  string
	Path string // of the folder
	Left Leftovers
}

// Leftovers are new files that were not brought back, because of the limit.
type Leftovers struct {
	Files int
	Bytes int64
	First string
}

// A chunk is a piece of a body. The last one has the hash of all before it.
type chunk struct {
	Data, Sum []byte
	Err       string
}

var errDamaged = errors.New("the data was damaged on the way")

type chunkWriter struct {
	exchange
	sum hash.Hash
}

func (w chunkWriter) Write(p []byte) (int, error) {
	w.sum.Write(p)
	return len(p), w.Encode(chunk{Data: p})
}

// sendBody sends what write produces. If that fails, so does the reader.
func (e exchange) sendBody(write func(io.Writer) error) error {
	w := chunkWriter{e, sha256.New()}
	buffered := bufio.NewWriterSize(w, 256<<10)
	err := errors.Join(write(buffered), buffered.Flush())
	last := chunk{Sum: w.sum.Sum(nil)}
	if err != nil {
		last.Err = err.Error()
	}
	return errors.Join(err, e.Encode(last))
}

type chunkReader struct {
	exchange
	sum  hash.Hash
	rest []byte
	err  error
}

func (r *chunkReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 && r.err == nil {
		var c chunk
		switch err := r.Decode(&c); {
		case err != nil:
			r.err = errors.New("the transfer was cut short")
		case c.Err != "":
			r.err = errors.New(c.Err)
		case c.Sum == nil:
			r.sum.Write(c.Data)
			r.rest = c.Data
		case bytes.Equal(c.Sum, r.sum.Sum(nil)):
			r.err = io.EOF
		default:
			r.err = errDamaged
		}
	}
	n := copy(p, r.rest)
	if r.rest = r.rest[n:]; n > 0 {
		return n, nil
	}
	return 0, r.err
}

// receiveBody gives read the body, and checks the hash whether or not read gets that far.
func (e exchange) receiveBody(read func(io.Reader) error) error {
	body := &chunkReader{exchange: e, sum: sha256.New()}
	err := read(body)
	if _, rest := io.Copy(io.Discard, body); rest != nil {
		return rest
	}
	return err
}
