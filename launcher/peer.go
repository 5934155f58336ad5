package launcher

import (
	"bytes"
	"encoding/gob"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/mailbox"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"golang.org/x/sys/unix"
)

// lostClientGrace bounds the grace of ranks that nobody is waiting for.
const lostClientGrace = 5 * time.Second

// A peer is the launcher's end of a Client.
type peer struct {
	conn    *net.UnixConn
	outbox  *mailbox.Box[Update]
	input   input
	gone    chan struct{}
	mu      sync.Mutex
	encoder *gob.Encoder
	encoded bytes.Buffer

	order      *order
	interrupts int
}

func newPeer(conn *net.UnixConn) *peer {
	p := &peer{conn: conn, outbox: mailbox.New[Update](), input: input{pieces: make(chan []byte, 1)}, gone: make(chan struct{})}
	p.encoder = gob.NewEncoder(&p.encoded)
	_ = conn.SetWriteBuffer(1 << 20)
	go func() {
		defer close(p.gone)
		for range p.outbox.Ready() {
			if !p.write(nil) {
				return
			}
		}
	}()
	return p
}

// write sends the outbox and then any output. It waits for a slow client, and reports whether to go on.
func (p *peer) write(output *Update) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.encoder == nil {
		return false
	}
	var updates []Update
	for _, u := range p.outbox.Take() {
		if last := len(updates) - 1; u.Events != nil && last >= 0 && updates[last].Events != nil {
			updates[last].Events = append(updates[last].Events, u.Events...)
		} else {
			updates = append(updates, u)
		}
	}
	if output != nil {
		updates = append(updates, *output)
	}
	for _, u := range updates {
		if p.send(u) != nil || u.Done {
			p.hangUp()
			p.encoder, p.encoded = nil, bytes.Buffer{} // its order keeps it for as long as the job lasts
			return false
		}
	}
	return true
}

func (p *peer) send(u Update) error {
	data := u.Data
	u.Data = nil
	p.encoded.Reset()
	if err := p.encoder.Encode(envelope{u, len(data)}); err != nil {
		return err
	}
	_, err := (&net.Buffers{p.encoded.Bytes(), data}).WriteTo(p.conn)
	return err
}

// hangUp shuts the socket down, since the keeper has a copy of the first one.
func (p *peer) hangUp() { _ = p.conn.CloseWrite() }

func (p *peer) tell(e record.Event) { p.outbox.Put(Update{Events: []record.Event{e}}) }

func (j *job) accept(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil && j.ctx.Err() != nil {
			return
		} else if err != nil { // out of descriptors, most likely
			time.Sleep(100 * time.Millisecond)
		} else if checkPeer(conn) == nil {
			go j.serve(newPeer(conn))
		}
	}
}

func (j *job) serve(p *peer) {
	defer p.conn.Close()
	for decoder := gob.NewDecoder(p.conn); ; {
		var r request
		if decoder.Decode(&r) != nil {
			p.outbox.Put(Update{Done: true})
			j.post(func() { j.clientLost(p) })
			return
		}
		switch {
		case r.Input != nil || r.InputEnd:
			p.input.spent.CompareAndSwap(false, r.Input != nil)
			p.input.pieces <- r.Input
		case r.Order != nil:
			j.post(func() { p.order = j.submit(r.Order, p) })
		case r.Exited:
			j.post(func() { j.scriptExited(r.Status) })
		case r.Signal != 0:
			j.post(func() { j.clientSignal(p, r.Signal) })
		}
	}
}

func (j *job) clientSignal(p *peer, sig syscall.Signal) {
	tasks := j.unfinished()
	if p != j.owner {
		tasks = p.order.unfinished()
	}
	switch sig {
	case syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT:
		o, forward := cancelled("cancelled by "+unix.SignalName(sig)), syscall.SIGTERM
		if sig == syscall.SIGINT {
			forward = sig
			p.interrupts++
		}
		if p == j.owner {
			j.stop(o, forward)
		} else {
			j.stopOrder(p.order, o, forward)
		}
		if p.interrupts > 1 || sig == syscall.SIGQUIT {
			killAll(tasks)
		}
	case syscall.SIGTSTP, syscall.SIGCONT:
		for _, t := range tasks {
			j.pause(t, &t.pausedByUser, sig == syscall.SIGTSTP)
		}
	default:
		signalAll(tasks, sig)
	}
}

func (j *job) clientLost(p *peer) {
	o, tasks := cancelled("cancelled, because the command that started it is gone"), p.order.unfinished()
	switch {
	case p != j.owner:
		j.stopOrder(p.order, o, syscall.SIGTERM)
	case j.spec.Output == "":
		tasks, j.signalScript = j.unfinished(), nil
		j.stop(o, syscall.SIGTERM)
	}
	if len(tasks) > 0 {
		j.after(lostClientGrace, func() { killAll(tasks) })
	}
}
