// Package dialback lets agents that a manager has started fetch our binary and
// connect to their launcher. Both ends prove that they hold the job's keys
// before a connection counts, so a stranger can neither use nor take an agent's place.
package dialback

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/allocator/internal/binary"
	"github.com/mpiyarn/mpiyarn/allocator/internal/pipe"
	"golang.org/x/sys/unix"
)

const greetLimit = 20 * time.Second

// Options say where a launcher may be reached.
type Options struct {
	// Address is this host's, as the nodes know it. If empty, it is the one that leads to the manager.
	Address string
	// Ports is the range to listen in, or zeros for any port.
	Ports [2]int
}

// A Listener waits for one job's agents.
type Listener struct {
	Host string
	Port int
	// Path is where the binary is served.
	Path string

	keys    string
	server  *http.Server
	mu      sync.Mutex
	waiting map[string]chan net.Conn
}

var plainAddress = regexp.MustCompile(`^[\w.:-]+$`)

// Listen opens a port. Toward is a host of the cluster, from which our own address is worked out.
func Listen(job allocator.Job, options Options, toward string) (*Listener, error) {
	l := &Listener{Host: options.Address, Path: "/" + rand.Text() + "/mpiyarn", keys: job.Keys, waiting: map[string]chan net.Conn{}}
	bind := ""
	if l.Host == "" {
		l.Host = addressToward(toward)
		bind = l.Host
	}
	if !plainAddress.MatchString(l.Host) {
		return nil, allocator.Errorf(allocator.Refused, "%q is not an address by which nodes could reach this host", l.Host).Hintf("give one with --address")
	}
	var listener net.Listener
	var err error
	for port := options.Ports[0]; listener == nil && port <= options.Ports[1]; port++ {
		listener, err = net.Listen("tcp", net.JoinHostPort(bind, strconv.Itoa(port)))
	}
	if err != nil {
		return nil, allocator.Errorf(allocator.Refused, "no port is free for the agents to connect to: %v", err).Hintf("each running job takes one; widen --ports")
	}
	l.Port = listener.Addr().(*net.TCPAddr).Port
	mux := http.NewServeMux()
	mux.HandleFunc("GET /agents/{id}", l.greet)
	mux.HandleFunc("GET "+l.Path, func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, binary.Contents(job.Binary)) })
	l.server = &http.Server{Handler: mux, ReadHeaderTimeout: greetLimit, IdleTimeout: time.Second, MaxHeaderBytes: 8 << 10, ErrorLog: log.New(io.Discard, "", 0)}
	go l.server.Serve(listener) //nolint:errcheck // it ends with Close
	return l, nil
}

// addressToward asks the routing table, and sends nothing. If the cluster's
// host is this one under a loopback name, other nodes need another address.
func addressToward(host string) string {
	found := "127.0.0.1"
	if conn, err := net.Dial("udp", net.JoinHostPort(host, "9")); err == nil {
		defer conn.Close()
		if ip := conn.LocalAddr().(*net.UDPAddr).IP; !ip.IsLoopback() || host == "localhost" || net.ParseIP(host) != nil {
			return ip.String()
		}
	}
	addresses, _ := net.InterfaceAddrs()
	for _, a := range addresses {
		if ip, _, _ := net.ParseCIDR(a.String()); ip.To4() != nil && ip.IsGlobalUnicast() {
			return ip.String()
		}
	}
	return found
}

// Address returns HOST:PORT.
func (l *Listener) Address() string { return net.JoinHostPort(l.Host, strconv.Itoa(l.Port)) }

// Close stops listening. Agents that have connected stay so.
func (l *Listener) Close() { l.server.Close() }

// Expect returns a way to wait for the agent of that id. Call it before starting
// the agent. The wait ends early with what failed receives.
func (l *Listener) Expect(id, host string, failed <-chan error) allocator.Dial {
	arrived := make(chan net.Conn, 1)
	l.mu.Lock()
	l.waiting[id] = arrived
	l.mu.Unlock()
	return func(ctx context.Context) (conn io.ReadWriteCloser, err error) {
		select {
		case conn := <-arrived:
			return conn, nil
		case err = <-failed:
		case <-ctx.Done():
			err = fmt.Errorf("%w; %s must be able to connect to %s, so if a firewall is between them, set --address and --ports", context.Cause(ctx), host, l.Address())
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.waiting[id] == arrived {
			delete(l.waiting, id)
		} else if len(arrived) > 0 {
			(<-arrived).Close()
		}
		return nil, err
	}
}

func proof(keys string, parts ...string) string {
	mac := hmac.New(sha256.New, []byte(keys))
	_, _ = io.WriteString(mac, strings.Join(parts, "\n"))
	return hex.EncodeToString(mac.Sum(nil))
}

// greet is the launcher's half of:
//
//	agent:    GET /agents/ID?NONCE
//	launcher: CHALLENGE proof("launcher", NONCE)
//	agent:    proof("agent", ID, CHALLENGE)
func (l *Listener) greet(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	id, challenge := r.PathValue("id"), rand.Text()
	_ = conn.SetDeadline(time.Now().Add(greetLimit))
	fmt.Fprintln(conn, challenge, proof(l.keys, "launcher", r.URL.RawQuery))
	answer, _ := pipe.ReadLine(io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), conn))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting[id] == nil || !hmac.Equal([]byte(answer), []byte(proof(l.keys, "agent", id, challenge))) {
		conn.Close()
		return
	}
	l.waiting[id] <- Tune(conn)
	delete(l.waiting, id)
}

// Tune leaves it to our heartbeats to judge a connection. TCP's own keep-alive
// could give up sooner, and its retries would back off for longer than the pause that caused them.
func Tune(conn net.Conn) net.Conn {
	const rtoMaxMillis = 44 // TCP_RTO_MAX_MS, since Linux 6.15
	_ = conn.SetDeadline(time.Time{})
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetKeepAlive(false)
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), unix.IPPROTO_TCP, rtoMaxMillis, 1000) })
		}
	}
	return conn
}

// Dial is the agent's end.
func Dial(address, id, keys string) (net.Conn, error) {
	conn, err := net.DialTimeout("tcp", address, greetLimit)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to the launcher (if a firewall is in the way, set --address and --ports): %w", err)
	}
	nonce := rand.Text()
	_ = conn.SetDeadline(time.Now().Add(greetLimit))
	fmt.Fprintf(conn, "GET /agents/%s?%s HTTP/1.1\r\nHost: launcher\r\n\r\n", url.PathEscape(id), nonce)
	line, err := pipe.ReadLine(conn)
	challenge, theirs, _ := strings.Cut(line, " ")
	if err != nil || !hmac.Equal([]byte(theirs), []byte(proof(keys, "launcher", nonce))) {
		conn.Close()
		return nil, errors.Join(fmt.Errorf("what answers at %s is not this job's launcher; set --address", address), err)
	}
	_, err = fmt.Fprintln(conn, proof(keys, "agent", id, challenge))
	return Tune(conn), err
}
