package launcher

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/mpiyarn/mpiyarn/hostfile"
	"github.com/mpiyarn/mpiyarn/launcher/internal/referee"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// startScript runs the job's script here, or tells the client to run its command.
func (j *job) startScript() error {
	var hosts []string
	for _, slot := range j.queue.Slots() {
		hosts = append(hosts, slot.Host)
	}
	dir := j.spec.Records.Path(j.spec.Job.ID)
	if err := os.WriteFile(filepath.Join(dir, "hosts"), []byte(hostfile.Group(hosts).String()), 0o600); err != nil {
		return err
	}
	env := []string{
		"MPIYARN_JOB_ID=" + j.spec.Job.ID, "MPIYARN_SIZE=" + strconv.Itoa(j.size), "MPIYARN_HOSTFILE=" + filepath.Join(dir, "hosts"),
		"MPIYARN_STATE_DIR=" + j.spec.Records.Dir, SocketVariable + "=" + j.socket,
	}
	j.enter(record.Running)
	if j.spec.Script == nil {
		j.owner.outbox.Put(Update{Env: env})
		j.signalScript = func(sig syscall.Signal) { j.owner.outbox.Put(Update{Signal: sig}) }
		return nil
	}
	path := filepath.Join(dir, "script")
	if err := os.WriteFile(path, j.spec.Script.Text, 0o600); err != nil {
		return err
	}
	argv := append(append(Interpreter(j.spec.Script.Text), path), j.spec.Script.Args...)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), env...), &syscall.SysProcAttr{Setpgid: true}
	out, err := j.scriptPipe(1)
	if err != nil {
		return err
	}
	defer out.Close()
	if cmd.Stdout, cmd.Stderr = out, out; j.spec.Error != "" { // one pipe keeps their order
		errs, err := j.scriptPipe(2)
		if err != nil {
			return err
		}
		defer errs.Close()
		cmd.Stderr = errs
	}
	if err := cmd.Start(); err != nil {
		return Fail(record.Outcome{Code: 126, Cause: record.NotRunnable, Reason: "the script could not be started: " + err.Error()})
	}
	j.signalScript = func(sig syscall.Signal) { SignalTree(cmd.Process, sig) }
	go func() {
		_ = cmd.Wait()
		j.post(func() { j.scriptExited(cmd.ProcessState.Sys().(syscall.WaitStatus)) })
	}()
	return nil
}

// Interpreter returns the command in a script's #! line, or sh. Running that
// ourselves works also where the state folder allows no programs.
func Interpreter(script []byte) []string {
	first, _, _ := strings.Cut(string(script[:min(len(script), 4096)]), "\n")
	line, ok := strings.CutPrefix(first, "#!")
	if line = strings.TrimSpace(line); !ok || line == "" {
		return []string{"/bin/sh"}
	}
	if i := strings.IndexAny(line, " \t"); i > 0 {
		return []string{line[:i], strings.TrimSpace(line[i:])}
	}
	return []string{line}
}

func (j *job) scriptExited(status syscall.WaitStatus) {
	j.signalScript = nil
	var o record.Outcome
	if code, cause, words := referee.Describe(wire.ExitOf(status)); cause != "" {
		o = record.Outcome{Code: code, Cause: cause, Reason: "the script " + words}
	}
	j.stop(o, syscall.SIGTERM)
}

// scriptPipe copies one of the script's streams until the job ends. That may
// be well after the script has: its steps print through it during their grace.
func (j *job) scriptPipe(fd int) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	j.streams.copying.Go(func() {
		defer r.Close()
		for buf := make([]byte, 64<<10); ; {
			n, err := r.Read(buf)
			if err != nil {
				return
			}
			j.tail.Add(0, record.ScriptRank, fd, buf[:n])
			j.diskFault("the job's output", j.streams.write(fd, buf[:n]))
		}
	})
	j.streams.pipes = append(j.streams.pipes, r)
	return w, nil
}
