package show

import (
	"fmt"
	"os"
)

// An Output is a stream that remembers its first error, so that
// a command can print without looking, and still fail in the end.
type Output struct {
	File *os.File
	err  error
}

func (o *Output) Write(data []byte) (int, error) {
	n, err := o.File.Write(data)
	if err == nil {
		return n, nil
	}
	if o.err == nil {
		o.err = fmt.Errorf("some of the output was lost: %w", err)
	}
	return n, o.err
}

// Err says why something could not be written, or is nil.
func (o *Output) Err() error { return o.err }
