// Package staging gives an attempt its files on hosts that cannot see the user's, and brings
// its results back: private folders, what is sent to them, and datasets in a cluster's file
// system. Package stage moves the bytes.
//
// Its methods belong to the loop. They do their work in the background, and call done on the loop.
package staging

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/fleet"
	"github.com/mpiyarn/mpiyarn/launcher/internal/loop"
	"github.com/mpiyarn/mpiyarn/launcher/internal/spec"
	"github.com/mpiyarn/mpiyarn/launcher/internal/stage"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
)

// progressPeriod is how often a long transfer says how far it is.
const progressPeriod = 3 * time.Second

// A Stager keeps what a job's attempts have in common.
type Stager struct {
	Loop loop.Loop
	// OpenStore returns the cluster's file system. It may wait.
	OpenStore func() (stage.Store, error)
	// StallLimit is how long results may stand still on their way back.
	StallLimit time.Duration
	// FolderUsed hears of each agent whose private folder an attempt works in.
	FolderUsed func(spec.AgentID)

	folders map[folderKey]*folder
}

// A Host is where some of an attempt's ranks run, and how. Staging changes the last three
// fields, where the ranks are to find their files in another place than the user has them.
type Host struct {
	Name string
	// Agent keeps the attempt's files.
	Agent    *fleet.Agent
	Dir      string
	Env      []string
	Commands []wire.Texts

	folder *folder // nil if the ranks work in the user's own
	// moved counts the bytes of the present transfer.
	moved atomic.Int64
}

// IsPrivate reports whether the ranks work in a private folder.
func (h *Host) IsPrivate() bool { return h.folder != nil }

// A Staging is that of one attempt.
type Staging struct {
	*Stager
	plan   *spec.Attempt
	hosts  []*Host
	notify spec.Notify
	// ctx ends when the attempt is interrupted.
	ctx       context.Context
	interrupt context.CancelFunc
	sources   sources
	progress  *loop.Alarm // nil until there is a transfer
}

// Begin returns an attempt's staging. Its caller must call Interrupt in the end.
func (s *Stager) Begin(plan *spec.Attempt, hosts []*Host, notify spec.Notify) *Staging {
	ctx, cancel := context.WithCancel(context.Background())
	return &Staging{Stager: s, plan: plan, hosts: hosts, notify: notify, ctx: ctx, interrupt: cancel}
}

// Interrupt cuts short all but the return of results to the user's folder.
func (s *Staging) Interrupt() { s.interrupt() }

func remote(agent *fleet.Agent, name string, moved *atomic.Int64) stage.Folder {
	dial := func() (io.ReadWriteCloser, error) { return agent.OpenFolder(name) }
	return stage.Folder{Dial: dial, Moved: moved}
}

// onEachHost runs work in the background for all hosts at once.
func (s *Staging) onEachHost(work func(*Host) error, done func(error)) {
	loop.All(s.hosts, func(h *Host, finished func(error)) {
		loop.Call(s.Loop, func() error { return work(h) }, finished)
	}, done)
}

// showProgress gives a note now and then, until HideProgress.
func (s *Staging) showProgress(verb string) {
	s.HideProgress()
	for _, h := range s.hosts {
		h.moved.Store(0)
	}
	s.progress = loop.NewAlarm(s.Loop, func() {
		s.noteProgress(verb)
		s.progress.SetIn(progressPeriod)
	})
	s.progress.SetIn(progressPeriod)
}

// HideProgress ends the notes about a transfer that nobody waits for any more.
func (s *Staging) HideProgress() {
	if s.progress != nil {
		s.progress.Stop()
	}
}

func (s *Staging) noteProgress(verb string) {
	var moved int64
	for _, h := range s.hosts {
		moved += h.moved.Load()
	}
	if mib := moved >> 20; mib > 0 {
		s.notify.Printf(spec.Note, "%s files: %d MiB so far", verb, mib)
	} else {
		s.notify.Printf(spec.Note, "the hosts are still %s files", verb)
	}
}
