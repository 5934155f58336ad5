package control

import (
	"encoding/gob"
	"net"
	"syscall"
	"testing"

	"github.com/mpiyarn/mpiyarn/launcher/internal/loop"
	"github.com/mpiyarn/mpiyarn/launcher/internal/spec"
)

type pipeEnd struct{ net.Conn }

func (p pipeEnd) CloseWrite() error { return nil }

// A firstOrder quits its loop once it has been given one.
type firstOrder struct {
	Handler
	loop    *loop.Real
	order   *spec.Order
	version int
}

func (h *firstOrder) Ordered(order *spec.Order, version int) {
	h.order = order
	h.version = version
	h.loop.Quit()
}

func TestClientsOfOtherVersionsAreUnderstood(t *testing.T) {
	type step struct{ Dir, FromALaterRelease string }
	type order struct{ Steps []step }
	sent := &order{[]step{{"/work", "unknown"}}}
	for want, request := range map[int]any{
		1: struct {
			Order  *order
			Signal syscall.Signal
		}{Order: sent},
		Version + 1: struct {
			Order   *order
			Version int
		}{sent, Version + 1},
	} {
		ours, theirs := net.Pipe()
		h := &firstOrder{loop: loop.New()}
		Serve(h.loop, pipeEnd{ours}, h)
		go func() { _ = gob.NewEncoder(theirs).Encode(request) }()
		h.loop.Run()
		theirs.Close()
		if h.version != want || h.order.Steps[0].Dir != "/work" {
			t.Errorf("version %d came as %d, with %+v", want, h.version, h.order)
		}
	}
}

func TestInputThatAnAttemptLeftIsKeptForTheNextUnlessThatRewinds(t *testing.T) {
	for rewind, want := range map[bool]string{false: "left over", true: "from the start"} {
		c := &Conn{loop: loop.New(), hungUp: true} // so that nothing is sent
		first := c.OpenInput(rewind)
		first.Read(func([]byte) { t.Error("an attempt that had ended got input") })
		first.Close()
		c.inputCame([]byte("left over"))
		got := ""
		c.OpenInput(rewind).Read(func(piece []byte) { got = string(piece) })
		c.inputCame([]byte("from the start"))
		if got != want {
			t.Errorf("with rewind %v, the next attempt got %q", rewind, got)
		}
	}
}
