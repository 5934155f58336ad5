package wire

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/crypto/ssh"
)

var algorithms = ssh.Config{
	KeyExchanges: []string{ssh.KeyExchangeCurve25519},
	Ciphers:      []string{ssh.CipherAES128GCM},
}

// Keys are the launcher's side of a job's two key pairs.
type Keys struct {
	launcher ssh.Signer
	agent    ssh.PublicKey
	// ForAgents is the agents' private key and the launcher's public one, as one word.
	ForAgents string
}

// NewKeys makes keys for a job.
func NewKeys() (Keys, error) {
	agentPublic, agentPrivate, _ := ed25519.GenerateKey(rand.Reader)
	launcherPublic, launcherPrivate, _ := ed25519.GenerateKey(rand.Reader)
	signer, errSigner := ssh.NewSignerFromKey(launcherPrivate)
	public, errPublic := ssh.NewPublicKey(agentPublic)
	return Keys{signer, public, hex.EncodeToString(append(agentPrivate.Seed(), launcherPublic...))}, errors.Join(errSigner, errPublic)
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
	conn, _, _, err := ssh.NewClientConn(asConn{stream}, "", &ssh.ClientConfig{
		Config: algorithms, User: "launcher", Auth: []ssh.AuthMethod{ssh.PublicKeys(keys.launcher)}, HostKeyCallback: ssh.FixedHostKey(keys.agent),
	})
	if err != nil {
		return nil, nil, err
	}
	// An agent opens no channels and sends no requests, so nothing has to discard them.
	control, _, err := conn.OpenChannel("control", []byte(heartbeat.String()))
	if err != nil {
		return nil, nil, err
	}
	link = newLink(conn, control, heartbeat)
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
	raw, err := hex.DecodeString(forAgents)
	if err != nil || len(raw) != ed25519.SeedSize+ed25519.PublicKeySize {
		return nil, errors.New("the job's keys are damaged")
	}
	signer, errSigner := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(raw[:ed25519.SeedSize]))
	launcher, errPublic := ssh.NewPublicKey(ed25519.PublicKey(raw[ed25519.SeedSize:]))
	if err := errors.Join(errSigner, errPublic); err != nil {
		return nil, err
	}
	config := &ssh.ServerConfig{Config: algorithms, PublicKeyCallback: func(_ ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		if !bytes.Equal(key.Marshal(), launcher.Marshal()) {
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
	go ssh.DiscardRequests(requests)
	first, ok := <-channels
	if !ok {
		return nil, errors.New("the launcher left")
	}
	heartbeat, errTime := time.ParseDuration(string(first.ExtraData()))
	control, _, err := first.Accept()
	if err := errors.Join(err, errTime); err != nil {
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
	return newLink(conn, control, heartbeat), nil
}

// asConn gives a stream the methods that x/crypto/ssh asks for and never needs.
type asConn struct{ io.ReadWriteCloser }

func (asConn) LocalAddr() net.Addr              { return &net.UnixAddr{} }
func (asConn) RemoteAddr() net.Addr             { return &net.UnixAddr{} }
func (asConn) SetDeadline(time.Time) error      { return nil }
func (asConn) SetReadDeadline(time.Time) error  { return nil }
func (asConn) SetWriteDeadline(time.Time) error { return nil }
