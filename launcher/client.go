package launcher

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/mpiyarn/mpiyarn/launcher/record"
	"golang.org/x/sys/unix"
)

// A Client is a connection to a launcher. Closing it cancels what it started, unless the job is detached.
type Client struct {
	// ID is the job's, for the client that started it.
	ID      string
	conn    *net.UnixConn
	in      *bufio.Reader
	decoder *gob.Decoder
	mu      sync.Mutex
	encoder *gob.Encoder
	buf     []byte
}

// An Update is news from the launcher.
type Update struct {
	Events []record.Event
	// Data is output for descriptor FD. It is valid until the next call of Next.
	FD   int
	Data []byte
	// WantInput asks for one call of Input, from the start of the input if Rewind is set.
	WantInput, Rewind bool
	// Env says that the allocation is ready, and holds what the client's command must be given.
	Env []string
	// Signal is for that command.
	Signal syscall.Signal
	// Done is set in the last update.
	Done    bool
	Outcome record.Outcome
}

// An envelope is an Update on the socket. Its Data follows it raw, since gob would copy that twice.
type envelope struct {
	Update Update
	Size   int
}

type request struct {
	Order    *Order
	Input    []byte
	InputEnd bool
	Signal   syscall.Signal
	Exited   bool
	Status   syscall.WaitStatus
}

func newClient(conn *net.UnixConn, id string) *Client {
	in := bufio.NewReader(conn)
	return &Client{ID: id, conn: conn, in: in, decoder: gob.NewDecoder(in), encoder: gob.NewEncoder(conn)}
}

// Attach gives an order to the launcher that SocketVariable names.
func Attach(socket string, order Order) (*Client, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err == nil {
		err = checkPeer(conn)
	}
	if err != nil {
		return nil, fmt.Errorf("the enclosing job has ended, or its launcher is on another host (%w); to start a new job, unset %s", errors.Unwrap(err), SocketVariable)
	}
	c := newClient(conn, "")
	c.send(request{Order: &order})
	return c, nil
}

// checkPeer closes a connection with another user. The socket is an abstract
// one, which leaves no file behind and has no permissions of its own.
func checkPeer(conn *net.UnixConn) error {
	var peer *unix.Ucred
	raw, err := conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	if err != nil || peer == nil || int(peer.Uid) != os.Getuid() {
		conn.Close()
		return fmt.Errorf("check the peer: %w", os.ErrPermission)
	}
	return nil
}

// send drops errors: a launcher that is gone shows in Next.
func (c *Client) send(r request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.encoder.Encode(r)
}

// Next waits for news.
func (c *Client) Next() (Update, error) {
	var e envelope
	if err := c.decoder.Decode(&e); err != nil {
		return e.Update, err
	}
	c.buf = slices.Grow(c.buf[:0], e.Size)[:e.Size]
	_, err := io.ReadFull(c.in, c.buf)
	e.Update.Data = c.buf
	return e.Update, err
}

// Input sends data to rank 0, or the end of its input if there is none.
func (c *Client) Input(data []byte) { c.send(request{Input: data, InputEnd: len(data) == 0}) }

// Signal passes on a signal. INT, TERM and HUP cancel, a second INT kills, and TSTP and CONT suspend and resume.
func (c *Client) Signal(sig syscall.Signal) { c.send(request{Signal: sig}) }

// Exited reports the end of the client's command, which is the end of the job.
func (c *Client) Exited(status syscall.WaitStatus) { c.send(request{Exited: true, Status: status}) }

// HungUp reports whether the launcher has said all that it will, even if some of that is still unread.
func (c *Client) HungUp() (done bool) {
	if raw, err := c.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
			done = n > 0
		})
	}
	return done
}

// Close hangs up.
func (c *Client) Close() error { return c.conn.Close() }
