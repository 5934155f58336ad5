package wire

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"golang.org/x/crypto/ssh"
)

const (
	framesRequest = "frames"
	maxFrame      = 256 << 20
)

// A Frame is an encoded message. One with neither JSON nor Data is a heartbeat.
//
//	length of JSON (4) | length of Data (4) | JSON | Data
type Frame struct{ head, data []byte }

var beatFrame = Frame{head: make([]byte, 8)}

// Encode takes over the message's Data. A frame without any may be sent on many links.
func Encode(m Message) Frame {
	text, _ := json.Marshal(m)
	head := binary.BigEndian.AppendUint32(make([]byte, 0, 8+len(text)), uint32(len(text)))
	return Frame{append(binary.BigEndian.AppendUint32(head, uint32(len(m.Data))), text...), m.Data}
}

// payloads reads those of a connection's requests as one stream.
type payloads struct {
	requests <-chan *ssh.Request
	rest     []byte
}

// next returns n bytes. It copies them only if they came in several packets.
func (p *payloads) next(n int) (data []byte, err error) {
	for len(data) < n {
		if len(p.rest) == 0 {
			p.rest = nil // so that an idle link holds no packet
			request, ok := <-p.requests
			if !ok {
				return nil, io.EOF
			}
			p.rest = request.Payload
		}
		take := min(n-len(data), len(p.rest))
		if take == n {
			data = p.rest[:n:n]
		} else {
			data = append(data, p.rest[:take]...)
		}
		p.rest = p.rest[take:]
	}
	return data, nil
}

func (p *payloads) readFrame() (m Message, err error) {
	head, err := p.next(8)
	if err != nil {
		return m, err
	}
	textLen, dataLen := binary.BigEndian.Uint32(head), binary.BigEndian.Uint32(head[4:])
	if textLen > maxFrame || dataLen > MaxChunk {
		return m, fmt.Errorf("a frame of %d and %d bytes is too long", textLen, dataLen)
	}
	text, err := p.next(int(textLen))
	if err == nil && textLen > 0 {
		err = json.Unmarshal(text, &m)
	}
	if err == nil {
		m.Data, err = p.next(int(dataLen))
	}
	return m, err
}

var chunks = sync.Pool{New: func() any { return new([MaxChunk]byte) }}

// Chunk returns an empty buffer of MaxChunk bytes. Once it has been sent as Data, it is used again.
func Chunk() []byte { return chunks.Get().(*[MaxChunk]byte)[:0] }

func recycle(data []byte) {
	if cap(data) == MaxChunk {
		chunks.Put((*[MaxChunk]byte)(data[:MaxChunk]))
	}
}
