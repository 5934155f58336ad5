// Package lines merges the output of many ranks without mixing their lines.
package lines

import (
	"bytes"
	"strconv"
	"unicode/utf8"
)

// A Merger follows one stream, such as stdout. Its zero value adds no labels.
type Merger struct {
	Label bool
	// open is set while owner's last line is unfinished, and text if that is not binary.
	open, text bool
	owner      int
	buf        []byte
}

// Add returns the bytes to write for a rank's data. They are valid until the next call.
// A newline is put between an unfinished line of text and another rank's output.
// Data with a negative rank gets no label.
func (m *Merger) Add(rank int, data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	out, continues := m.buf[:0], m.open && m.owner == rank
	if m.open && !continues && (m.text || m.Label) {
		out = append(out, '\n')
	}
	m.owner, m.open = rank, data[len(data)-1] != '\n'
	if m.open {
		m.text = isText(data[max(len(data)-4096, 0):]) && (m.text || !continues)
	}
	if !m.Label && len(out) == 0 {
		return data
	}
	for line := range bytes.Lines(data) {
		if m.Label && !continues && rank >= 0 {
			out = append(strconv.AppendInt(append(out, '['), int64(rank), 10), "] "...)
		}
		out, continues = append(out, line...), false
	}
	m.buf = out
	return out
}

// End returns what finishes the stream: a labelled line always has its newline.
func (m *Merger) End() []byte {
	if m.Label && m.open {
		m.open = false
		return []byte{'\n'}
	}
	return nil
}

func isText(data []byte) bool {
	for len(data) > 0 && !utf8.RuneStart(data[0]) {
		data = data[1:]
	}
	return len(data) > 0 && bytes.IndexByte(data, 0) < 0 && utf8.Valid(data)
}
