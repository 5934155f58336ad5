package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/allocator/internal/binary"
	"github.com/mpiyarn/mpiyarn/allocator/internal/pipe"
)

// starter runs our own binary if the host has the very same file, and otherwise fetches it from the launcher.
const starter = `f=$1 id=$2 sum=$4; [ "$(head -c "$3" "$f" 2>&- | sha256sum)" = "$id  -" ] || { ` + binary.Cache +
	`[ -x "$f" ] || { exec 3<>"/dev/tcp/$5/$6" && printf 'GET %s HTTP/1.0\r\n\r\n' "$7" >&3 && ` +
	`while read -r line && [ "$line" != $'\r' ]; do :; done <&3 && ` + binary.Install + ` <&3; exec 3<&-; }; }; exec "$f" agent slurm`

// Launch runs one srun, unless the hosts differ in their GPUs.
func (s *session) Launch(containers []allocator.Container) (dials []allocator.Dial) {
	var hosts []string
	for _, c := range containers {
		hosts = append(hosts, c.Host)
	}
	byHost := map[string]allocator.Dial{}
	for _, step := range s.gpus.steps(hosts) {
		failed, words := make(chan error, len(step.hosts)), &pipe.Words{}
		for _, host := range step.hosts {
			byHost[host] = quoting(words, s.listener.Expect(host, host, failed))
		}
		go func() {
			err := s.srun(step, words)
			for range step.hosts {
				failed <- err
			}
		}()
	}
	for _, host := range hosts {
		dials = append(dials, byHost[host])
	}
	return dials
}

// quoting adds what srun has said to a wait that timed out, since Slurm may be holding the step back.
func quoting(words *pipe.Words, dial allocator.Dial) allocator.Dial {
	return func(ctx context.Context) (io.ReadWriteCloser, error) {
		conn, err := dial(ctx)
		if err != nil && ctx.Err() != nil && words.String() != "" {
			err = fmt.Errorf("%w, and srun says: %s", context.Cause(ctx), words)
		}
		return conn, err
	}
}

// srun runs the agents, and returns why they are no more.
func (s *session) srun(step step, words *pipe.Words) error {
	sum, errSum := binary.Sum(s.job.Binary)
	id, head, errID := binary.ID(s.job.Binary)
	if err := cmp.Or(errSum, errID); err != nil {
		return err
	}
	n := strconv.Itoa(len(step.hosts))
	args := []string{
		"--jobid=" + s.id, "--job-name=mpiyarn", "--nodes=" + n, "--ntasks=" + n, "--ntasks-per-node=1", "--nodelist=" + strings.Join(step.hosts, ","),
		"--overlap", "--whole", "--cpu-bind=none", "--mpi=none", "--kill-on-bad-exit=0", "--no-kill", "--wait=0", "--chdir=/", "--input=all", "--export=ALL",
	}
	if step.flag != "" {
		args = append(args, step.flag)
	}
	args = append(args, "bash", "-pc", starter, "mpiyarn", s.job.Binary, id, fmt.Sprint(head), sum, s.listener.Host, strconv.Itoa(s.listener.Port), s.listener.Path)
	cmd := command(context.Background(), "srun", args...)
	cmd.Env = append(cmd.Env, "MPIYARN_LAUNCHER="+s.listener.Address(), allocator.PatienceVariable+"="+s.job.Heartbeat.String())
	p, err := pipe.Start(cmd, words)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.sruns = append(s.sruns, p)
	s.mu.Unlock()
	_, _ = io.WriteString(p, s.job.Keys+"\n")
	<-p.Exited
	return errors.New(cmp.Or(words.String(), "srun ended"))
}
