package control

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// socketBuffer lets output wake its reader less often.
	socketBuffer = 1 << 20
	acceptPause  = 100 * time.Millisecond
)

// Dial connects to a launcher of this user's.
func Dial(name string) (*net.UnixConn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: name})
	if err != nil {
		return nil, err
	}
	return conn, checkPeer(conn)
}

// Listen calls accepted, from a goroutine of its own, for each connection by this user.
func Listen(name string, accepted func(Stream)) (*net.UnixListener, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: name})
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil: // out of descriptors, most likely
				time.Sleep(acceptPause)
			case checkPeer(conn) == nil:
				accepted(FromSocket(conn))
			}
		}
	}()
	return listener, nil
}

// FromSocket prepares the launcher's end of a socket.
func FromSocket(conn *net.UnixConn) Stream {
	_ = conn.SetWriteBuffer(socketBuffer)
	return conn
}

// checkPeer closes a connection with another user. An abstract socket has no permissions of its own.
func checkPeer(conn *net.UnixConn) error {
	var peer *unix.Ucred
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		})
	}
	if peer == nil || int(peer.Uid) != os.Getuid() {
		conn.Close()
		return fmt.Errorf("check the peer: %w", os.ErrPermission)
	}
	return nil
}
