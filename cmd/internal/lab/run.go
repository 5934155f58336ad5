package lab

import (
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// A Run is a command that has been started.
type Run struct {
	*exec.Cmd
	t        testing.TB
	out, err buffer
	// Done is closed when it has ended.
	Done chan struct{}
}

// Launch starts a command, and keeps what it prints unless that already has a place.
func (u *User) Launch(cmd *exec.Cmd) *Run {
	u.T.Helper()
	r := &Run{Cmd: cmd, t: u.T, Done: make(chan struct{})}
	for stream, kept := range map[*io.Writer]*buffer{&cmd.Stdout: &r.out, &cmd.Stderr: &r.err} {
		if *stream == nil {
			*stream = kept
		}
	}
	if err := cmd.Start(); err != nil {
		u.T.Fatal(err)
	}
	go func() {
		_ = cmd.Wait()
		close(r.Done)
	}()
	u.T.Cleanup(func() { r.Signal(syscall.SIGKILL) })
	return r
}

// Start starts mpiyarn.
func (u *User) Start(args ...string) *Run {
	return u.Launch(u.Command(append([]string{"mpiyarn"}, args...)...))
}

// Run runs mpiyarn to its end.
func (u *User) Run(args ...string) *Run { u.T.Helper(); return u.Start(args...).End() }

// Shell runs shell code to its end.
func (u *User) Shell(code string) *Run {
	u.T.Helper()
	return u.Launch(u.Command("bash", "-c", code)).End()
}

// Out and Err return what has been printed so far.
func (r *Run) Out() string { return r.out.String() }

// Err is Out for standard error.
func (r *Run) Err() string { return r.err.String() }

// Lines returns the lines of standard output, sorted.
func (r *Run) Lines() []string {
	return slices.Sorted(slices.Values(strings.Split(strings.TrimSuffix(r.Out(), "\n"), "\n")))
}

// Signal signals the command if it is still there.
func (r *Run) Signal(sig syscall.Signal) *Run { _ = r.Process.Signal(sig); return r }

func (r *Run) String() string {
	end := func(text string) string { return text[max(len(text)-3000, 0):] }
	return fmt.Sprintf("%q\nstdout:\n%s\nstderr:\n%s", r.Args[max(slices.Index(r.Args, "mpiyarn"), 0):], end(r.Out()), end(r.Err()))
}

// End waits for the command to end.
func (r *Run) End() *Run {
	r.t.Helper()
	select {
	case <-r.Done:
	case <-time.After(patience):
		r.t.Fatalf("it hangs: %v", r)
	}
	return r
}

// Exits waits for the end, and checks the status and that each pattern matches what was printed.
func (r *Run) Exits(status int, patterns ...string) *Run {
	r.t.Helper()
	if got := r.End().ProcessState.ExitCode(); got != status {
		r.t.Fatalf("exit status %d, want %d: %v", got, status, r)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(r.Out() + "\n" + r.Err()) {
			r.t.Errorf("nothing matches %q: %v", pattern, r)
		}
	}
	return r
}

// Prints checks for success with exactly these lines, in any order.
func (r *Run) Prints(lines ...string) *Run {
	r.t.Helper()
	if slices.Sort(lines); !slices.Equal(r.Exits(0).Lines(), lines) {
		r.t.Errorf("want the lines %q: %v", lines, r)
	}
	return r
}

// Awaits waits until the pattern has matched that many times in what was printed.
func (r *Run) Awaits(times int, pattern string) *Run {
	r.t.Helper()
	form := regexp.MustCompile("(?m)" + pattern)
	Eventually(r.t, func() error {
		select {
		case <-r.Done:
			if len(form.FindAllString(r.Out()+"\n"+r.Err(), times)) < times {
				r.t.Fatalf("it ended before printing %q: %v", pattern, r)
			}
		default:
		}
		if len(form.FindAllString(r.Out()+"\n"+r.Err(), times)) < times {
			return fmt.Errorf("it never printed %q: %v", pattern, r)
		}
		return nil
	})
	return r
}
