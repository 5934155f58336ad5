package pool

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator/internal/dialback"
	"github.com/mpiyarn/mpiyarn/allocator/internal/pipe"
	"github.com/mpiyarn/mpiyarn/hostfile"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"
)

// A shell is a command that runs on a host.
type shell struct {
	io.ReadWriteCloser
	// words returns what it, or ssh, said on its standard error, once it has ended.
	words func() string
}

var (
	// errUnsure means that our own client should leave this login to the system's.
	errUnsure = errors.New("not a plain login")
	// errDropped is what a busy sshd does beyond MaxStartups.
	errDropped = errors.New("the server dropped the connection before the login")
)

func destination(h hostfile.Host) []string {
	if h.User != "" {
		return []string{"-l", h.User, "--", h.Name}
	}
	return []string{"--", h.Name}
}

// settings are what `ssh -G` prints.
type settings map[string][]string

func (s settings) one(key string) string { return strings.Join(s[key], " ") }

func settingsFor(ctx context.Context, h hostfile.Host) (settings, error) {
	var words pipe.Words
	cmd := exec.CommandContext(ctx, "ssh", append([]string{"-G"}, destination(h)...)...)
	cmd.Stderr = &words
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("ssh -G: %w %s", err, &words)
	}
	s := settings{}
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		s[key] = append(s[key], value)
	}
	return s, nil
}

// plain reports whether we honour every setting that bears on the route or on trust.
func (s settings) plain() bool {
	for _, key := range []string{
		"proxyjump", "proxycommand", "controlpath", "hostkeyalias", "knownhostscommand", "revokedhostkeys", "certificatefile",
		"bindaddress", "bindinterface", "identityagent", "pkcs11provider", "setenv",
	} {
		if value := s.one(key); value != "" && value != "none" {
			return false
		}
	}
	return s.one("checkhostip") != "yes" && s.one("addressfamily") == "any" && s.one("pubkeyauthentication") != "false" &&
		s.one("pubkeyauthentication") != "no" && s.one("gssapidelegatecredentials") != "yes"
}

func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	return path
}

// allowed returns those of ours that the setting lists, in our order.
func (s settings) allowed(key string, ours ...string) []string {
	theirs := strings.Split(s.one(key), ",")
	return slices.DeleteFunc(slices.Clone(ours), func(name string) bool { return !slices.Contains(theirs, name) })
}

var knownHosts sync.Map // a long file is read once for all hosts

func (s settings) clientConfig(address string) (*ssh.ClientConfig, error) {
	var files []string
	for _, path := range strings.Fields(s.one("userknownhostsfile") + " " + s.one("globalknownhostsfile")) {
		if _, err := os.Stat(expandHome(path)); err == nil {
			files = append(files, expandHome(path))
		}
	}
	load, _ := knownHosts.LoadOrStore(fmt.Sprint(files), sync.OnceValues(func() (ssh.HostKeyCallback, error) { return knownhosts.New(files...) }))
	check, err := load.(func() (ssh.HostKeyCallback, error))()
	if err != nil {
		return nil, errUnsure
	}
	// Ask only for the kinds of key that we could check. A key that nobody has makes the library list them.
	stranger, _ := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	var kinds []string
	if known, ok := errors.AsType[*knownhosts.KeyError](check(address, &net.TCPAddr{IP: net.IPv4zero}, stranger)); ok {
		for _, k := range known.Want {
			kinds = append(kinds, strings.Replace(k.Key.Type(), ssh.KeyAlgoRSA, ssh.KeyAlgoRSASHA512, 1))
		}
	}
	supported := ssh.SupportedAlgorithms()
	config := &ssh.ClientConfig{User: s.one("user"), HostKeyCallback: check, HostKeyAlgorithms: s.allowed("hostkeyalgorithms", kinds...), Config: ssh.Config{
		KeyExchanges: s.allowed("kexalgorithms", supported.KeyExchanges...), Ciphers: s.allowed("ciphers", supported.Ciphers...), MACs: s.allowed("macs", supported.MACs...),
	}}
	if len(config.HostKeyAlgorithms)*len(config.KeyExchanges)*len(config.Ciphers)*len(config.MACs) == 0 {
		return nil, errUnsure
	}
	return config, nil
}

// signers returns the keys that need no passphrase, and then those of the user's ssh-agent.
func (s settings) signers() (signers []ssh.Signer, done func()) {
	for _, path := range s["identityfile"] {
		key, _ := os.ReadFile(expandHome(path))
		if signer, err := ssh.ParsePrivateKey(key); err == nil {
			signers = append(signers, signer)
		}
	}
	conn, err := net.Dial("unix", os.Getenv("SSH_AUTH_SOCK"))
	if err != nil {
		return signers, func() {}
	}
	if _ = conn.SetDeadline(time.Now().Add(10 * time.Second)); s.one("identitiesonly") != "yes" {
		held, _ := agent.NewClient(conn).Signers()
		signers = append(signers, held...)
	}
	return signers, func() { conn.Close() }
}

// ownSSH logs in without another process, which is several times faster.
func ownSSH(ctx context.Context, s settings, command string) (sh shell, err error) {
	address := net.JoinHostPort(s.one("hostname"), s.one("port"))
	if !s.plain() {
		return sh, errUnsure
	}
	config, err := s.clientConfig(address)
	if err != nil {
		return sh, err
	}
	signers, done := s.signers()
	defer done()
	if config.Auth = []ssh.AuthMethod{ssh.PublicKeys(signers...)}; len(signers) == 0 {
		return sh, errUnsure
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if _, noName := errors.AsType[*net.DNSError](err); noName {
		return sh, errUnsure // the C library knows more ways to look a name up
	} else if err != nil {
		return sh, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	check, greeted := config.HostKeyCallback, false
	config.HostKeyCallback = func(host string, remote net.Addr, key ssh.PublicKey) error {
		greeted = true
		return check(host, remote, key)
	}
	c, channels, requests, err := ssh.NewClientConn(&prompt{Conn: dialback.Tune(conn)}, address, config)
	if _, mismatch := errors.AsType[*ssh.AlgorithmNegotiationError](err); err != nil && !greeted && !mismatch {
		return sh, errDropped
	} else if err != nil {
		return sh, errUnsure
	}
	if sh, err = startSession(ssh.NewClient(c, channels, requests), command); err != nil {
		c.Close()
	}
	return sh, err
}

// A prompt connection acknowledges its first packets at once. Until a session
// runs, sshd holds a small packet back for the last one's acknowledgement, which costs 40 ms each time.
type prompt struct {
	net.Conn
	reads int
}

func (p *prompt) Read(buf []byte) (int, error) {
	n, err := p.Conn.Read(buf)
	if p.reads++; p.reads < 50 {
		if raw, err := p.Conn.(*net.TCPConn).SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_QUICKACK, 1) })
		}
	}
	return n, err
}

func startSession(client *ssh.Client, command string) (shell, error) {
	session, err := client.NewSession()
	if err != nil {
		return shell{}, err
	}
	var words pipe.Words
	session.Stderr = &words
	in, errIn := session.StdinPipe()
	out, errOut := session.StdoutPipe()
	return shell{pipe.Stream{Reader: out, Writer: in, OnClose: client.Close}, func() string {
		defer time.AfterFunc(time.Second, func() { client.Close() }).Stop()
		_ = session.Wait()
		return words.String()
	}}, errors.Join(errIn, errOut, session.Start(command))
}

// systemSSH logs in as the user would, except that it never prompts and leaves nothing running.
func systemSSH(h hostfile.Host, command string) (shell, error) {
	args := []string{"-T", "-x", "-a"}
	for _, option := range []string{"BatchMode=yes", "ControlMaster=no", "ClearAllForwardings=yes", "RemoteCommand=none", "UpdateHostKeys=no", "PermitLocalCommand=no"} {
		args = append(args, "-o", option)
	}
	cmd := exec.Command("ssh", slices.Concat(args, destination(h), []string{command})...)
	cmd.Env = append(os.Environ(), "SSH_ASKPASS_REQUIRE=never") // a jump host's ssh is not given BatchMode
	p, err := pipe.Start(cmd)
	if err != nil {
		return shell{}, err
	}
	end := func() error { p.End(0); return nil }
	return shell{pipe.Stream{Reader: p.File, Writer: p.File, OnClose: end}, func() string {
		p.End(time.Second)
		return p.Errors.String()
	}}, nil
}
