package wire

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"sync"
)

const (
	// MaxChunk is the most input or output in one message.
	MaxChunk = 128 << 10
	maxJSON  = 256 << 20
	headSize = 17
)

// A Frame is an encoded Envelope:
//
//	type (1) | attempt (4) | call (4) | length of JSON (4) | length of data (4) | JSON | data
//
// The data is that of an Input or an Output, which would grow by a third in JSON.
type Frame struct{ head, data []byte }

// dataOf returns a message's raw data, or nil if its type has none.
func dataOf(m Message) *[]byte {
	switch m := m.(type) {
	case *Input:
		return &m.Data
	case *Output:
		return &m.Data
	}
	return nil
}

// Encode takes over the message's data. A frame without any may be sent on many links.
func Encode(e Envelope) Frame {
	number := slices.IndexFunc(messageTypes, func(m Message) bool {
		return reflect.TypeOf(m) == reflect.TypeOf(e.Message)
	})
	text, err := json.Marshal(e.Message)
	if number < 0 || err != nil {
		panic(fmt.Sprintf("wire: a %T is not a message", e.Message))
	}
	var f Frame
	if data := dataOf(e.Message); data != nil {
		f.data = *data
	}
	f.head = append(make([]byte, 0, headSize+len(text)), byte(number))
	for _, n := range []int{e.Attempt, e.Call, len(text), len(f.data)} {
		f.head = binary.BigEndian.AppendUint32(f.head, uint32(n))
	}
	f.head = append(f.head, text...)
	return f
}

// Decode is the reverse of Encode.
func (f Frame) Decode() (Envelope, error) {
	parts := [][]byte{f.head[:headSize], f.head[headSize:], f.data}
	return readFrame(func(int) ([]byte, error) {
		part := parts[0]
		parts = parts[1:]
		return part, nil
	})
}

// readFrame decodes a frame whose three parts it gets from next: head, JSON and data.
func readFrame(next func(size int) ([]byte, error)) (Envelope, error) {
	head, err := next(headSize)
	if err != nil {
		return Envelope{}, err
	}
	field := func(i int) int { return int(binary.BigEndian.Uint32(head[1+4*i:])) }
	number, jsonSize, dataSize := int(head[0]), field(2), field(3)
	if number >= len(messageTypes) || jsonSize > maxJSON || dataSize > MaxChunk {
		return Envelope{}, fmt.Errorf("a frame has type %d, and %d and %d bytes", number, jsonSize, dataSize)
	}
	message := reflect.New(reflect.TypeOf(messageTypes[number]).Elem()).Interface()
	text, err := next(jsonSize)
	if err != nil {
		return Envelope{}, err
	}
	if err := json.Unmarshal(text, message); err != nil {
		return Envelope{}, err
	}
	data, err := next(dataSize)
	if place := dataOf(message); place != nil {
		*place = data
	}
	return Envelope{Attempt: field(0), Call: field(1), Message: message}, err
}

var chunks = sync.Pool{New: func() any { return new([MaxChunk]byte) }}

// Chunk returns an empty buffer of MaxChunk bytes. Once it has been sent as data, it is used again.
func Chunk() []byte { return chunks.Get().(*[MaxChunk]byte)[:0] }

func recycle(data []byte) {
	if cap(data) == MaxChunk {
		chunks.Put((*[MaxChunk]byte)(data[:MaxChunk]))
	}
}
