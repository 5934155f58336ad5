package launcher

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/jobdir"
	"github.com/mpiyarn/mpiyarn/launcher/internal/mailbox"
	"github.com/mpiyarn/mpiyarn/launcher/internal/recorder"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"golang.org/x/sys/unix"
)

const (
	// watchPeriod is how often the cancel file is looked for, and the output's tail written.
	watchPeriod = 250 * time.Millisecond
	// closeLimit is how long the manager has to take back the allocation.
	closeLimit = 20 * time.Second
)

// A job's state belongs to the goroutine in run. Others post functions to it.
type job struct {
	spec    Spec
	ctx     context.Context // ends when the job begins to stop
	cancel  context.CancelFunc
	inbox   *mailbox.Box[func()]
	record  *recorder.Writer
	tail    *recorder.Tail
	keys    wire.Keys
	socket  string
	owner   *peer
	once    sync.Map // notes that have been given
	store   func() (Store, error)
	folders sync.Map // the private folders, by host and working folder
	routes  sync.Map // the networks found, by their hosts

	allocation
	steps

	state   record.State
	outcome *record.Outcome
	alarm   *alarm
	streams *jobFiles
	// signalScript is set while the job's script, or its client's command, runs.
	signalScript func(syscall.Signal)
}

func runJob(spec Spec, open Opener, conn *net.UnixConn, signals <-chan os.Signal) (err error) {
	j := &job{spec: spec, inbox: mailbox.New[func()](), owner: newPeer(conn), socket: "@mpiyarn-" + rand.Text(), state: record.Pending}
	j.ctx, j.cancel = context.WithCancel(context.Background())
	j.allocation, j.steps = newAllocation(), newSteps(spec.Policy)
	j.tail = recorder.NewTail(spec.Records.Path(spec.Job.ID), spec.KeepOutput)
	if spec.Output != "" {
		j.spec.Job.Output = expand(spec.Output, spec.Job, 0, 0)
	}
	if j.record, err = recorder.Append(spec.Records, spec.Job.ID, j.hear); err != nil {
		return err
	}
	j.record.Add(record.Event{Kind: record.Submitted, Job: &j.spec.Job})
	j.recordSkipped(spec.Order)
	j.flush()
	go j.serve(j.owner)
	stopWatching := j.watch(signals)
	if err := j.begin(open); err != nil {
		j.fail(err)
	}
	for !j.finished() {
		<-j.inbox.Ready()
		for _, f := range j.inbox.Take() {
			f()
		}
		j.settle()
	}
	j.release()
	stopWatching()
	j.end()
	return nil
}

func (j *job) begin(open Opener) (err error) {
	if j.keys, err = wire.NewKeys(); err != nil {
		return err
	}
	if j.spec.Output != "" {
		if j.streams, err = openJobFiles(j); err != nil {
			return err
		}
	}
	if j.spec.Order == nil {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: j.socket})
		if err != nil {
			return err
		}
		context.AfterFunc(j.ctx, func() { listener.Close() })
		go j.accept(listener)
	}
	backend, openStore, err := open(j.spec.Config)
	if err != nil {
		return err
	}
	j.store = sync.OnceValues(func() (Store, error) {
		store, err := openStore()
		if err == nil {
			j.post(func() { j.closers = append(j.closers, store) })
		}
		return store, err
	})
	j.open(backend)
	return nil
}

func (j *job) post(f func()) { j.inbox.Put(f) }

func (j *job) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() { j.post(f) })
}

// watch keeps the lease, looks for the cancel file and writes the tail, until it is told to stop.
func (j *job) watch(signals <-chan os.Signal) (stop func()) {
	done := make(chan struct{})
	go recorder.Prune(j.spec.Records, j.spec.KeepTime, j.spec.KeepJobs, time.Now())
	go func() {
		ticks, renewals := time.Tick(watchPeriod), time.Tick(jobdir.LeasePeriod)
		for {
			select {
			case <-done:
				return
			case now := <-renewals:
				j.record.Renew(now)
			case sig := <-signals:
				if sig == syscall.SIGTERM || sig == syscall.SIGINT {
					j.post(func() { j.stop(cancelled("the launcher got "+unix.SignalName(sig.(syscall.Signal))), syscall.SIGTERM) })
				}
			case <-ticks:
				j.flush()
				j.diskFault("the record's copy of the output", j.tail.Flush())
				if j.ctx.Err() == nil && j.record.Cancelled() {
					j.post(func() { j.stop(cancelled("cancelled with `mpiyarn cancel`"), syscall.SIGTERM) })
				}
			}
		}
	}()
	return func() { close(done) }
}

// settle acts on the job's state. Doing so twice is harmless.
func (j *job) settle() {
	now := time.Now()
	j.negotiate(now)
	if j.outcome == nil && j.size > 0 {
		j.schedule(now)
	}
	if j.flush(); j.due && !j.exchanging && !j.broken && j.negotiator != nil {
		j.post(func() {})
	}
}

// ready begins the job's work.
func (j *job) ready() {
	j.enter(record.Starting)
	j.due = true // so that the manager hears that its containers are in use
	j.alarm = j.newAlarm(j.spec.Limits, "the job", j.unfinished, func(o record.Outcome) { j.stop(o, syscall.SIGTERM) })
	j.alarm.run()
	var err error
	switch {
	case j.spec.Order != nil && j.streams != nil:
		j.submit(j.spec.Order, nil)
	case j.spec.Order != nil:
		j.owner.order = j.submit(j.spec.Order, j.owner)
	default:
		err = j.startScript()
	}
	if err != nil {
		j.fail(err)
	}
}

func (j *job) fail(err error) { j.stop(OutcomeOf(err), syscall.SIGTERM) }

// stop is the one way to the end, for success too. The first outcome is the result.
func (j *job) stop(o record.Outcome, sig syscall.Signal) {
	if j.outcome != nil {
		return
	}
	j.outcome = new(o)
	j.cancel()
	if o.Cause == "" || o.Cause == record.Exit || o.Cause == record.Signal {
		o = cancelled("the job's script ended first")
	}
	for _, t := range j.unfinished() {
		j.stopOrder(t.order, o, sig)
	}
	if j.signalScript != nil {
		j.signalScript(syscall.SIGTERM)
		j.after(j.spec.Limits.Grace+time.Second, func() {
			if j.signalScript != nil {
				j.signalScript(syscall.SIGKILL)
				j.after(2*time.Second, func() { j.signalScript = nil })
			}
		})
	}
}

func (j *job) finished() bool {
	return j.outcome != nil && len(j.launches) == 0 && j.signalScript == nil && !j.opening
}

func (j *job) end() {
	j.streams.drain()
	j.diskFault("the record's copy of the output", j.tail.Flush())
	j.add(nil, record.Event{Kind: record.Ended, Outcome: j.outcome})
	if err := errors.Join(j.record.Close(), j.streams.close()); err != nil {
		j.owner.tell(record.Event{Kind: record.Noted, Text: fmt.Sprintf("the job's end could not be written down: %v", err)})
	}
	j.owner.outbox.Put(Update{Done: true, Outcome: *j.outcome})
	patience := time.After(2 * time.Second) // a client that reads late finds the end in the record
	for p := range j.clients {
		select {
		case <-p.gone:
		case <-patience:
			return
		}
	}
	select {
	case <-j.owner.gone:
	case <-patience:
	}
}
