// Package referee follows one launch to its end and names the first cause.
// What the agents saw and the time go in, and what to do to the ranks comes
// out. It does no I/O.
package referee

import (
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
)

const (
	// doubtLimit is how long mpirun has to say why it began to end the job.
	doubtLimit = 3 * time.Second
	// echoLimit is how late the news of a death may come after that of its echo in another rank.
	echoLimit = time.Second
	// killLimit is how long a killed rank may take to go.
	killLimit = 10 * time.Second
	maxWords  = 64 << 10
)

// All stands for every rank in an Action.
const All = -1

// An Action is a message for a rank's agent: Start, Release with Code, or Signal with Code.
type Action struct {
	Kind       wire.Kind
	Rank, Code int
}

// Rules describe a launch.
type Rules struct {
	Hosts               []string // of each rank
	Finding             mpi.Finding
	Grace, StartTimeout time.Duration
}

// Firmness says how sure we are that a finding is the first cause.
type firmness int

const (
	none  firmness = iota
	doubt          // mpirun began to end the job, and has not said why
	echo           // MPI gave up in a rank, most likely because another one died
	seen           // a rank ended badly
	sure
)

// A Referee follows one launch.
type Referee struct {
	Rules
	started, ended []bool
	alive, waiting int
	joined         bool
	absent         int // a rank that left without joining, or -1
	early          int // the first rank that ended well by itself, or -1
	mpirun         *wire.Exit
	words          string

	outcome  record.Outcome
	firmness firmness
	culprit  int
	stopped  time.Time
	killed   bool
	deadline time.Time
	over     bool
	actions  []Action
}

// New begins a launch. Without an mpirun, its first actions start all ranks.
func New(rules Rules, now time.Time) *Referee {
	size := len(rules.Hosts)
	r := &Referee{Rules: rules, started: make([]bool, size), ended: make([]bool, size), waiting: size, absent: -1, early: -1, culprit: -1}
	if r.viaMpirun() {
		r.deadline = now.Add(rules.StartTimeout)
		return r
	}
	for rank := range size {
		r.start(rank)
	}
	return r
}

func (r *Referee) viaMpirun() bool { return r.Finding.Mpirun.Path != "" }

func (r *Referee) act(kind wire.Kind, rank, code int) {
	r.actions = append(r.actions, Action{kind, rank, code})
}

// Actions returns what to do, in order, and forgets it.
func (r *Referee) Actions() []Action {
	actions := r.actions
	r.actions = nil
	return actions
}

// Deadline returns when Tick is next due, or the zero time.
func (r *Referee) Deadline() time.Time { return r.deadline }

// Launched reports whether every rank has been started.
func (r *Referee) Launched() bool { return r.waiting == 0 }

// Alone reports whether the ranks of a program that is linked with an MPI never came to be wired up.
func (r *Referee) Alone() bool {
	return r.Finding.Library.Family.SpeaksPMI() && len(r.Hosts) > 1 && !r.joined
}

// Stopping reports whether the launch is being ended.
func (r *Referee) Stopping() bool { return r.firmness != none }

// Decided reports whether mpirun's words could no longer tell the user anything.
func (r *Referee) Decided() bool { return r.firmness >= seen }

// Done reports whether there is nothing more to wait for.
func (r *Referee) Done() bool {
	if r.over || r.alive > 0 {
		return r.over
	}
	return r.firmness > doubt || r.mpirun != nil || !r.viaMpirun()
}

// Outcome returns the result, once Done.
func (r *Referee) Outcome() record.Outcome {
	if r.firmness == doubt && r.outcome.Cause == "" {
		return r.mpirunOutcome()
	}
	return r.outcome
}

func (r *Referee) start(rank int) {
	r.started[rank] = true
	r.alive++
	if r.waiting--; r.waiting == 0 {
		r.deadline = time.Time{}
	}
	r.act(wire.Start, rank, 0)
}

// find records a cause if it is the first, or better than the first, and begins the stop.
// Placeholders are held from here on, so that mpirun stays out of it.
func (r *Referee) find(o record.Outcome, f firmness, rank int, sig syscall.Signal, now time.Time) {
	if r.firmness == none {
		r.stopped, r.deadline = now, now.Add(r.Grace)
		r.act(wire.Signal, All, int(sig))
		r.act(wire.Signal, All, int(syscall.SIGCONT))
	}
	if f > r.firmness && (r.firmness < seen || now.Sub(r.stopped) < echoLimit) {
		r.outcome, r.firmness, r.culprit = o, f, rank
	}
}

// Stop ends the launch for a reason from outside.
func (r *Referee) Stop(o record.Outcome, sig syscall.Signal, now time.Time) {
	if r.firmness == none {
		r.find(o, sure, -1, sig, now)
	}
}

// Kill cuts the grace short.
func (r *Referee) Kill(now time.Time) {
	r.killed, r.deadline = true, now.Add(killLimit)
	r.act(wire.Signal, All, int(syscall.SIGKILL))
}

// Lose reports that the agent of these ranks is gone, and mpirun too if it ran there.
func (r *Referee) Lose(ranks []int, o record.Outcome, now time.Time) {
	if r.Done() && r.firmness == none {
		return
	}
	r.find(o, sure, -1, syscall.SIGTERM, now)
	for _, rank := range ranks {
		r.end(rank, now)
	}
}

func (r *Referee) end(rank int, now time.Time) {
	if r.ended[rank] || !r.started[rank] {
		return
	}
	r.ended[rank] = true
	if r.alive--; r.alive > 0 || r.waiting > 0 && r.firmness == none {
		return
	}
	// Only mpirun is left. Open MPI's knows whether the ranks finalized.
	if r.deadline = now.Add(r.StartTimeout); r.firmness == doubt {
		r.deadline = now.Add(doubtLimit)
	}
}

// Tick applies the deadline.
func (r *Referee) Tick(now time.Time) {
	switch {
	case r.deadline.IsZero() || now.Before(r.deadline):
	case r.firmness == none && r.waiting > 0:
		var late []string
		for rank, host := range r.Hosts {
			if !r.started[rank] {
				late = append(late, host)
			}
		}
		r.find(r.lateOutcome(slices.Compact(late)), sure, -1, syscall.SIGTERM, now)
	case r.alive > 0 && !r.killed:
		r.Kill(now)
	default:
		r.over = true
	}
}

// Hear takes in a message from an agent on the given host.
func (r *Referee) Hear(m wire.Message, host string, now time.Time) {
	if m.Rank >= len(r.Hosts) {
		return
	}
	switch {
	case m.Kind == wire.Said:
		r.words += string(m.Text[:min(len(m.Text), maxWords-len(r.words))])
		r.readWords(now)
	case m.Kind == wire.Exited && m.Rank < 0:
		r.helperExited(m.Rank, *m.Exit, host, now)
	case m.Rank < 0:
	case m.Kind == wire.Placed && r.firmness == none && !r.started[m.Rank]:
		r.start(m.Rank)
	case m.Kind == wire.Dropped:
		if r.firmness <= doubt {
			r.act(wire.Signal, m.Rank, int(syscall.SIGKILL))
		}
		r.suspect(now)
	case m.Kind == wire.Joined:
		r.joined = true
		r.checkAbsent(now)
	case m.Kind == wire.Fault:
		firm := sure
		if m.Exit.Fault == wire.Aborted && (m.Exit.Code > 255 || m.Exit.Code < -255) { // MPI's own error codes are large
			firm = echo
		}
		if r.firmness < seen {
			r.find(r.faultOutcome(m.Rank, *m.Exit), firm, m.Rank, syscall.SIGTERM, now)
		}
	case m.Kind == wire.Exited:
		r.rankExited(m.Rank, *m.Exit, now)
		r.end(m.Rank, now)
	}
}

func (r *Referee) suspect(now time.Time) {
	if r.find(record.Outcome{}, doubt, -1, syscall.SIGTERM, now); r.firmness == doubt && r.alive == 0 {
		r.deadline = now.Add(doubtLimit)
	}
}

func (r *Referee) rankExited(rank int, exit wire.Exit, now time.Time) {
	o := r.exitOutcome(rank, exit)
	if !exit.Ours && o.Cause == "" && r.early < 0 {
		r.early = rank
		r.readWords(now)
	}
	switch {
	case exit.Ours: // a death that we caused is never the cause
	case o.Cause == "" && r.firmness == none:
		if r.viaMpirun() {
			r.act(wire.Release, rank, 0)
		}
		if !exit.Joined && r.Finding.Family.SpeaksPMI() && r.absent < 0 {
			r.absent = rank
			r.checkAbsent(now)
		}
	case o.Cause == "":
	case exit.Signal == syscall.SIGKILL: // no echo looks like that
		r.find(o, sure, rank, syscall.SIGTERM, now)
	case r.firmness == doubt:
		// Ranks also end themselves when their daemon dies, so mpirun may yet know better.
		if r.outcome.Cause == "" {
			r.outcome = o
		}
	default:
		r.find(o, seen, rank, syscall.SIGTERM, now)
		r.readWords(now)
	}
}

// checkAbsent ends a launch in which some ranks would wait for ever in MPI_Init.
func (r *Referee) checkAbsent(now time.Time) {
	if r.joined && r.absent >= 0 {
		r.find(r.blame(r.absent, 1, record.NoFinalize, "exited without calling MPI_Init, for which the other ranks were waiting"), seen, r.absent, syscall.SIGTERM, now)
	}
}

func (r *Referee) readWords(now time.Time) {
	if rank, code, ok := mpi.Aborted(r.words); ok && rank < len(r.Hosts) && (r.firmness <= doubt || rank == r.culprit && r.outcome.Cause == record.Exit) {
		o := r.faultOutcome(rank, wire.Exit{Fault: wire.Aborted, Code: code})
		r.find(o, sure, rank, syscall.SIGTERM, now)
		r.outcome = o
	} else if rank, ok := mpi.Unfinished(r.words); ok && rank < len(r.Hosts) && r.firmness <= doubt && r.outcome.Cause == "" {
		r.unfinished(rank, now)
	} else if r.early >= 0 && mpi.GaveUp(r.words) { // had it finalized, no rank could still have been in a call
		r.unfinished(r.early, now)
	}
}

func (r *Referee) unfinished(rank int, now time.Time) {
	r.find(r.exitOutcome(rank, wire.Exit{Started: true, Joined: true}), sure, rank, syscall.SIGTERM, now)
}

func (r *Referee) helperExited(role int, exit wire.Exit, host string, now time.Time) {
	if role == wire.MpirunRank {
		r.mpirun = &exit
	}
	finished := r.alive == 0 && r.waiting == 0 && r.firmness == none
	switch {
	case exit.Started && exit.Code == 0 && exit.Signal == 0 && (finished || role == wire.DaemonRank):
	case finished && (r.Finding.Family.SpeaksPMI() || role == wire.DaemonRank): // we saw every rank finalize, or mpirun will tell
	case r.firmness <= doubt && (exit.Signal == syscall.SIGKILL || !exit.Started || r.waiting > 0 && r.firmness == none):
		r.find(r.helperOutcome(role, exit, host), sure, -1, syscall.SIGTERM, now)
	default:
		r.suspect(now)
	}
}

// gist returns the first of mpirun's words that say something.
func (r *Referee) gist() string {
	words := slices.DeleteFunc(strings.Fields(r.words), func(word string) bool { return strings.Trim(word, "-=*") == "" })
	if len(words) > 40 {
		words = append(words[:40], "...")
	}
	return strings.Join(words, " ")
}
