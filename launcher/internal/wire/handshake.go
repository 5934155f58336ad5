package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/crypto/ssh"
)

// Go's P-256 is several times faster than its 25519 curves, and needs no tables worked out at the start.
var algorithms = ssh.Config{
	KeyExchanges: []string{ssh.KeyExchangeECDHP256},
	Ciphers:      []string{ssh.CipherAES128GCM},
}

// Connect is the launcher's end. It takes over the stream, and closes it on failure.
func Connect(ctx context.Context, stream io.ReadWriteCloser, keys Keys, heartbeat time.Duration) (link *Link, hello *Hello, err error) {
	stop := context.AfterFunc(ctx, func() { stream.Close() })
	defer func() {
		if !stop() {
			err = context.Cause(ctx)
		}
		if err != nil {
			stream.Close()
		}
	}()
	conn, _, requests, err := ssh.NewClientConn(asConn{stream}, "", &ssh.ClientConfig{
		Config: algorithms, User: "launcher", Auth: []ssh.AuthMethod{ssh.PublicKeys(keys.launcher)}, HostKeyCallback: ssh.FixedHostKey(keys.agent),
	})
	if err != nil {
		return nil, nil, err
	}
	if _, _, err := conn.SendRequest("heartbeat", false, []byte(heartbeat.String())); err != nil {
		return nil, nil, err
	}
	link = newLink(conn, requests, heartbeat) // an agent opens no channels, so nothing has to discard them
	m, err := link.Receive()
	if err == nil && m.Hello == nil {
		err = errors.New("the agent did not say hello")
	}
	if err != nil {
		link.Close()
	}
	return link, m.Hello, err
}

// Accept is the agent's end. It calls serve, in a goroutine of its own, for each stream that the launcher opens.
func Accept(stream io.ReadWriteCloser, forAgents string, serve func(Stream, ssh.Channel)) (*Link, error) {
	signer, launcher, err := parseKeys(forAgents)
	if err != nil {
		return nil, err
	}
	config := &ssh.ServerConfig{Config: algorithms, PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(key.Marshal(), launcher) {
			return nil, errors.New("not this job's key")
		}
		return nil, nil
	}}
	config.AddHostKey(signer)
	defer time.AfterFunc(2*time.Minute, func() { stream.Close() }).Stop()
	conn, channels, requests, err := ssh.NewServerConn(asConn{stream}, config)
	if err != nil {
		return nil, fmt.Errorf("greet the launcher: %w", err)
	}
	first, ok := <-requests
	if !ok {
		return nil, errors.New("the launcher left")
	}
	heartbeat, err := time.ParseDuration(string(first.Payload))
	if err != nil {
		return nil, err
	}
	go func() {
		for offer := range channels {
			var header Stream
			if err := json.Unmarshal(offer.ExtraData(), &header); err != nil {
				_ = offer.Reject(ssh.UnknownChannelType, err.Error())
			} else if channel, _, err := offer.Accept(); err == nil {
				go serve(header, channel)
			}
		}
	}()
	return newLink(conn, requests, heartbeat), nil
}

// asConn gives a stream the methods that x/crypto/ssh asks for and never needs.
type asConn struct{ io.ReadWriteCloser }

func (asConn) LocalAddr() net.Addr              { return &net.UnixAddr{} }
func (asConn) RemoteAddr() net.Addr             { return &net.UnixAddr{} }
func (asConn) SetDeadline(time.Time) error      { return nil }
func (asConn) SetReadDeadline(time.Time) error  { return nil }
func (asConn) SetWriteDeadline(time.Time) error { return nil }
