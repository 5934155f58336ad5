// Package loginhost runs a launcher on the host where its user is: it starts that process, and
// gives its supervisor the real cluster, record, files, script and clients.
package loginhost

import (
	"math/rand/v2"
	"os"
	"os/user"
	"strconv"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/control"
	"github.com/mpiyarn/mpiyarn/launcher/internal/jobdir"
	"github.com/mpiyarn/mpiyarn/launcher/internal/loop"
	"github.com/mpiyarn/mpiyarn/launcher/internal/outcome"
	"github.com/mpiyarn/mpiyarn/launcher/internal/output"
	"github.com/mpiyarn/mpiyarn/launcher/internal/recorder"
	"github.com/mpiyarn/mpiyarn/launcher/internal/spec"
	"github.com/mpiyarn/mpiyarn/launcher/internal/supervisor"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"golang.org/x/sys/unix"
)

const (
	// watchPeriod is how often the job's folder is looked at for what other hosts have put there.
	watchPeriod = 2 * time.Second
	// leaseMargin is added to the heartbeat's limit, after which the agents have ended a silent launcher's ranks.
	leaseMargin = 30 * time.Second
)

// A launcher is one job on this host.
type launcher struct {
	loop       *loop.Real
	supervisor *supervisor.Supervisor
	dir        *os.Root
	login      string
}

// Run runs a job, whose record is in dir, to its end. The calling goroutine is its loop.
func Run(job spec.Spec, dir *os.Root, open Opener, owner control.Stream, signals <-chan os.Signal) error {
	l := &launcher{loop: loop.New(), dir: dir, login: job.Job.Login}
	if job.Output != "" {
		job.Job.Output = spec.Expand(job.Output, job.Job, 0, 0)
	}
	now := time.Now().UTC().Truncate(time.Millisecond)
	submitted := record.Event{Time: now, Kind: record.Submitted, Job: new(job.Job)}
	writer, err := recorder.Open(dir, submitted, job.Heartbeat+leaseMargin)
	if err != nil {
		return err
	}
	go recorder.Prune(job.Records, job.KeepTime, job.KeepJobs, now)
	ended := make(chan struct{})
	defer close(ended)
	go l.watchFolder(ended)
	go l.watchSignals(signals, ended)

	tail := recorder.NewTail(dir, job.KeepOutput, func(err error) {
		l.loop.Post(func() { l.supervisor.CannotWrite("the record's copy of the output", err) })
	})
	cluster, socket := &cluster{heartbeat: job.Heartbeat}, control.NewSocketName()
	in := supervisor.Surroundings{
		Loop:    l.loop,
		Cluster: cluster,
		Record:  &jobRecord{Writer: writer, tail: tail, store: job.Records},
		Tail:    tail,
		Files:   output.Disk{},
		Script:  newScript(&job, dir, socket),
		User:    currentUser(),
		Seed:    rand.Uint64(),
	}
	if job.Output != "" {
		in.JobFiles, err = output.OpenJobFiles(l.loop, in.Files, &job)
	}
	if err == nil && job.Order == nil {
		err = l.acceptClients(socket, ended)
	}
	if err == nil {
		err = cluster.prepare(open, job.Config)
	}
	l.supervisor = supervisor.New(job, in, owner, submitted, l.loop.Quit)
	if err != nil {
		l.supervisor.Stop(outcome.Of(err))
	} else {
		l.supervisor.Begin()
	}
	l.loop.Run()
	return nil
}

func (l *launcher) acceptClients(socket string, ended <-chan struct{}) error {
	listener, err := control.Listen(socket, func(client control.Stream) {
		l.loop.Post(func() { l.supervisor.Accept(client) })
	})
	if err != nil {
		return err
	}
	go func() {
		<-ended
		listener.Close()
	}()
	return nil
}

func (l *launcher) stop(why record.Outcome) { l.loop.Post(func() { l.supervisor.Stop(why) }) }

func (l *launcher) watchSignals(signals <-chan os.Signal, ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case sig := <-signals:
			switch sig := sig.(syscall.Signal); sig {
			case syscall.SIGTERM, syscall.SIGINT:
				l.stop(outcome.Cancelled("the launcher got " + unix.SignalName(sig)))
			case jobdir.CancelSignal:
				go l.checkFolder() // the disk may be stalled
			}
		}
	}
}

// watchFolder keeps the lease, and looks for a reason to stop.
func (l *launcher) watchFolder(ended <-chan struct{}) {
	ticks := time.NewTicker(watchPeriod)
	defer ticks.Stop()
	for count := 1; ; count++ {
		select {
		case <-ended:
			return
		case <-ticks.C:
		}
		if count%int(jobdir.LeasePeriod/watchPeriod) == 0 {
			jobdir.Renew(l.dir, time.Now())
		}
		l.checkFolder()
	}
}

func (l *launcher) checkFolder() {
	switch {
	case jobdir.IsGivenUp(l.dir):
		l.stop(recorder.GivenUp(l.login))
	case recorder.IsCancelled(l.dir):
		l.stop(outcome.Cancelled("cancelled with `mpiyarn cancel`"))
	}
}

// A localUser is the one who runs this process.
type localUser struct{ name string }

func currentUser() localUser {
	if u, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil {
		return localUser{u.Username}
	}
	return localUser{os.Getenv("USER")} // one that only the site's directory knows
}

// Is goes by names where it can, since ids may differ between hosts.
func (u localUser) Is(name string, uid int) bool {
	if name == "" {
		return uid == os.Getuid()
	}
	return name == u.name
}

func (localUser) CanWrite(dir string) bool { return unix.Access(dir, unix.W_OK) == nil }
