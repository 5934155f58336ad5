package wire

import (
	"bytes"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
)

func TestBothEndsCheckKeys(t *testing.T) {
	ours, _ := NewKeys()
	others, _ := NewKeys()
	for name, keys := range map[string]string{
		"the job's keys": ours.ForAgents, "another agent's key": others.ForAgents[:64] + ours.ForAgents[64:], "another launcher's key": ours.ForAgents[:64] + others.ForAgents[64:],
	} {
		fds, _ := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
		a, errA := net.FileConn(os.NewFile(uintptr(fds[0]), ""))
		b, errB := net.FileConn(os.NewFile(uintptr(fds[1]), ""))
		if err := errors.Join(errA, errB); err != nil {
			t.Fatal(err)
		}
		go func() {
			if link, err := Accept(b, keys, nil); err == nil {
				link.Send(Message{Kind: Greeting, Hello: &Hello{}})
			}
		}()
		if _, _, err := Connect(t.Context(), a, ours, time.Minute); (err == nil) != (keys == ours.ForAgents) {
			t.Errorf("with %s: %v", name, err)
		}
	}
}

func inPackets(data []byte, size int) *payloads {
	requests := make(chan *ssh.Request, len(data))
	for part := range slices.Chunk(data, size) {
		requests <- &ssh.Request{Payload: part}
	}
	close(requests)
	return &payloads{requests: requests}
}

func FuzzFrames(f *testing.F) {
	f.Add("a\xff\x00\x00b", uint8(4))
	f.Add("whole", uint8(255))
	f.Fuzz(func(t *testing.T, text string, packet uint8) {
		_, _ = inPackets([]byte("\x00\x00"+text), 3).readFrame()
		sent := Message{Kind: Said, Text: Text(text), Words: strings.Split(text, "\x00"), Data: []byte(text[:min(len(text), MaxChunk)])}
		frame := Encode(sent)
		got, err := inPackets(slices.Concat(frame.head, frame.data), int(packet)+1).readFrame()
		if err != nil || got.Text != sent.Text || !slices.Equal(got.Words, sent.Words) || !bytes.Equal(got.Data, sent.Data) {
			t.Errorf("%q came back as %+v, %v", text, got, err)
		}
	})
}
