package launcher

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/stage"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// LibraryFolder is where a Cargo's shared libraries go, for Step.SendLibraries.
const LibraryFolder = ".mpiyarn-libs"

// transferNotice is how often a long transfer says how far it is.
const transferNotice = 3 * time.Second

// A folder stands for the working folder on a host that cannot use that. It
// lasts as long as its agent, so that each thing is sent to a host once.
type folder struct {
	agent *agentLink
	name  string
	mu    sync.Mutex
	path  string
	sent  map[string]bool
}

func (a *agentLink) remote(name string, moved *atomic.Int64) stage.Folder {
	return stage.Folder{Moved: moved, Dial: func() (io.ReadWriteCloser, error) {
		return a.link.OpenStream(wire.Stream{Kind: wire.StageStream, Folder: name})
	}}
}

// folderOn returns the host's private folder for the step's working folder.
func (l *launch) folderOn(h *host) *folder {
	key, a := h.name+"\x00"+l.step.Dir, h.members[0].agent
	fresh := &folder{agent: a, name: "work-" + strconv.Itoa(l.id), sent: map[string]bool{}}
	for {
		known, _ := l.job.folders.LoadOrStore(key, fresh)
		f := known.(*folder)
		f.agent.landlord.Store(true)
		f.agent.mu.Lock()
		lost := f.agent.lost
		f.agent.mu.Unlock()
		if !lost || f == fresh {
			return f
		}
		l.job.folders.CompareAndDelete(key, f)
	}
}

// showTransfer reports progress until the returned function is called.
func (l *launch) showTransfer(verb string) (moved *atomic.Int64, stop func()) {
	moved = &atomic.Int64{}
	done := make(chan struct{})
	go func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(transferNotice):
			}
			if n := moved.Load() >> 20; n > 0 {
				l.job.note(l.task, "%s files: %d MiB so far", verb, n)
			} else {
				l.job.note(l.task, "the hosts are still %s files", verb)
			}
		}
	}()
	return moved, func() { close(done) }
}

// settleIn gives the step a folder and its programs on each host, and learns which MPI it has.
func (l *launch) settleIn() error {
	answers, err := gather(l.hosts, l.inspect)
	if err != nil {
		return err
	}
	var private []string
	why := "to hold what was sent"
	needy := map[*host]*wire.Answer{}
	for i, h := range l.hosts {
		a := answers[i]
		switch {
		case slices.ContainsFunc(a.Missing, func(p int) bool { return l.step.Programs[p].Path == "" }) && len(l.step.Send) == 0:
			a.DirFault = ""
			return h.accept(a)
		case a.DirFault != "":
			why = fmt.Sprintf("because %s cannot be used there (%s)", l.step.Dir, a.DirFault)
		case len(a.Missing) > 0 && len(l.step.Send) == 0:
			why = fmt.Sprintf("because %s is not there", h.commands[a.Missing[0]][0])
		case len(l.step.Send) == 0:
			if err := h.accept(a); err != nil {
				return err
			}
			continue
		}
		private, needy[h] = append(private, h.name), a
	}
	if len(private) > 0 {
		l.job.noteOnce(l.task, "running in a private folder on %s, %s; new files come back to %s", someHosts(private), why, filepath.Base(l.resultsDir()))
	} else if len(l.step.Inputs)+len(l.step.Outputs) == 0 {
		return nil
	}
	moved, stop := l.showTransfer("copying")
	defer stop()
	err = l.eachHost(func(h *host) error {
		if needy[h] == nil {
			return nil
		}
		if err := l.furnish(h, needy[h], moved); err != nil {
			return allocator.Errorf(record.Transfer, "copy files to host %s: %v", h.name, err)
		}
		if !needy[h].Readable && l.step.UnsentHint != "" {
			l.job.noteOnce(l.task, "hint: %s", l.step.UnsentHint)
		}
		a, err := l.inspect(h)
		if err != nil {
			return err
		}
		return h.accept(a)
	})
	if err != nil {
		return err
	}
	return l.download()
}

// furnish fills a host's private folder, and points the step at it.
func (l *launch) furnish(h *host, a *wire.Answer, moved *atomic.Int64) (err error) {
	f := l.folderOn(h)
	f.mu.Lock()
	defer f.mu.Unlock()
	remote := f.agent.remote(f.name, moved)
	if f.path, err = remote.Path(l.ctx); err != nil {
		return err
	}
	cargo := slices.Clone(l.step.Send)
	for i, p := range l.step.Programs {
		switch argv := h.commands[i]; {
		case slices.Contains(a.Missing, i) && p.Path != "":
			name := filepath.Clean(argv[0])
			if !filepath.IsLocal(name) {
				name = filepath.Base(name)
			}
			cargo, argv[0] = append(cargo, Cargo{Source: p.Path, Name: name}), "./"+name
		case strings.HasPrefix(argv[0], "../"):
			argv[0] = filepath.Join(l.step.Dir, argv[0])
		}
	}
	for _, c := range cargo {
		key := fmt.Sprint(c)
		if info, err := os.Stat(c.Source); err == nil {
			key += info.ModTime().String()
		}
		if !f.sent[key] {
			if err := l.carry(remote, c); err != nil {
				return fmt.Errorf("%s: %w", c.Source, err)
			}
			f.sent[key] = true
		}
	}
	if a.Readable {
		if err := remote.Link(l.ctx, l.step.Dir); err != nil {
			return err
		}
	}
	h.folder, h.dir = f, f.path
	prepend := func(name, dir string) {
		h.env = environ.Merge(h.env, []string{name + "=" + strings.TrimSuffix(dir+":"+environ.Get(h.env, name), ":")})
	}
	if l.step.SendLibraries {
		prepend("LD_LIBRARY_PATH", filepath.Join(f.path, LibraryFolder))
	}
	if mpirun := l.step.Mpirun; strings.Contains(mpirun, "/") && filepath.IsLocal(mpirun) { // an MPI that came in an archive
		prefix := filepath.Join(f.path, mpirun, "../..")
		prepend("LD_LIBRARY_PATH", prefix+"/lib")
		prepend("PATH", prefix+"/bin")
		h.env = environ.Merge(h.env, []string{"OPAL_PREFIX=" + prefix, "PRTE_PREFIX=" + prefix, "PMIX_PREFIX=" + prefix})
	}
	return nil
}

func (l *launch) carry(to stage.Folder, c Cargo) error {
	source, inStore := l.data[c.Source]
	switch {
	case inStore && c.Archive:
		return to.Download(l.ctx, stage.Unpacked, source.files, c.Name, source.ticket)
	case inStore:
		return to.Download(l.ctx, stage.Copied, source.files, c.Name, source.ticket)
	case c.Archive:
		return to.Unpack(l.ctx, c.Source, c.Name)
	}
	return to.Put(l.ctx, c.Source, c.Name)
}
