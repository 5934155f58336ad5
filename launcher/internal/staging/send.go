package staging

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/fleet"
	"github.com/mpiyarn/mpiyarn/launcher/internal/loop"
	"github.com/mpiyarn/mpiyarn/launcher/internal/spec"
	"github.com/mpiyarn/mpiyarn/launcher/internal/stage"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// A folder stands for the working folder on a host that cannot use that. It
// lasts as long as its agent, so that each thing is sent to a host once.
type folder struct {
	agent *fleet.Agent
	name  string
	// lane has attempts take turns at it, and owns sent.
	lane *loop.Lane
	sent map[string]bool
}

type folderKey struct{ host, dir string }

// folderOn returns the host's private folder for the step's working folder.
func (s *Staging) folderOn(h *Host) *folder {
	if s.folders == nil {
		s.folders = map[folderKey]*folder{}
	}
	key := folderKey{h.Name, s.plan.Step.Dir}
	if f := s.folders[key]; f == nil || f.agent.IsGone() {
		name := "work-" + strconv.Itoa(s.plan.ID)
		s.folders[key] = &folder{agent: h.Agent, name: name, lane: loop.NewLane(s.Loop.Go), sent: map[string]bool{}}
	}
	return s.folders[key]
}

// A Need is a host that must have a private folder, with what its agent has seen.
type Need struct {
	Host *Host
	Seen *wire.Inspection
}

// IsNeeded reports whether a host must have a private folder.
func IsNeeded(step *spec.Step, seen *wire.Inspection) bool {
	return seen.DirFault != "" || len(seen.Missing) > 0 || len(step.Send) > 0
}

// LacksProgram reports whether a host lacks a program that nothing will bring there.
func LacksProgram(step *spec.Step, seen *wire.Inspection) bool {
	isNotHereEither := func(program int) bool { return step.Programs[program].Path == "" }
	return len(step.Send) == 0 && slices.ContainsFunc(seen.Missing, isNotHereEither)
}

// Send fills private folders, and points their hosts at them.
func (s *Staging) Send(needs []Need, done func(error)) {
	if len(needs) == 0 {
		done(nil)
		return
	}
	s.announce(needs)
	s.showProgress("copying")
	loop.All(needs, s.sendTo, func(err error) {
		s.HideProgress()
		done(err)
	})
}

func (s *Staging) announce(needs []Need) {
	var names []string
	why := "to hold what was sent"
	for _, need := range needs {
		names = append(names, need.Host.Name)
		switch seen := need.Seen; {
		case seen.DirFault != "":
			why = fmt.Sprintf("because %s cannot be used there (%s)", s.plan.Step.Dir, seen.DirFault)
		case len(seen.Missing) > 0 && len(s.plan.Step.Send) == 0:
			why = fmt.Sprintf("because %s is not there", need.Host.Commands[seen.Missing[0]][0])
		}
	}
	s.notify.Printf(spec.NoteOnce, "running in a private folder on %s, %s; new files come back to %s",
		spec.SomeHosts(names), why, filepath.Base(s.resultsDir()))
}

func (s *Staging) sendTo(need Need, done func(error)) {
	h, step := need.Host, s.plan.Step
	f := s.folderOn(h)
	s.FolderUsed(f.agent.ID)
	cargo := slices.Concat(step.Send, relocatePrograms(step, h.Commands, need.Seen.Missing))
	f.lane.Go(func() {
		path, err := s.fill(f, remote(f.agent, f.name, &h.moved), cargo, need.Seen.Readable)
		s.Loop.Post(func() {
			if err != nil {
				done(allocator.Errorf(record.Transfer, "copy files to host %s: %v", h.Name, err))
				return
			}
			if !need.Seen.Readable && step.UnsentHint != "" {
				s.notify(spec.NoteOnce, "hint: "+step.UnsentHint)
			}
			h.folder = f
			h.Dir = path
			h.Env = environmentIn(path, step, h.Env)
			done(nil)
		})
	})
}

// relocatePrograms changes the commands for a private folder, and returns the programs to send along.
func relocatePrograms(step *spec.Step, commands []wire.Texts, missing []int) (cargo []spec.Cargo) {
	for i, p := range step.Programs {
		switch argv := commands[i]; {
		case slices.Contains(missing, i) && p.Path != "":
			name := filepath.Clean(argv[0])
			if !filepath.IsLocal(name) {
				name = filepath.Base(name)
			}
			cargo = append(cargo, spec.Cargo{Source: p.Path, Name: name})
			argv[0] = "./" + name
		case strings.HasPrefix(argv[0], "../"):
			argv[0] = filepath.Join(step.Dir, argv[0])
		}
	}
	return cargo
}

// fill runs in the folder's lane, and returns the folder's path. If the host can
// read the user's own folder, the private one gets links to what is in that.
func (s *Staging) fill(f *folder, to stage.Folder, cargo []spec.Cargo, canRead bool) (string, error) {
	path, err := to.Path(s.ctx)
	if err != nil {
		return "", err
	}
	for _, c := range cargo {
		key := fmt.Sprint(c)
		if info, err := os.Stat(c.Source); err == nil {
			key += info.ModTime().String()
		}
		if f.sent[key] {
			continue
		}
		if err := s.sources.carry(s.ctx, to, c); err != nil {
			return "", fmt.Errorf("%s: %w", c.Source, err)
		}
		f.sent[key] = true
	}
	if canRead {
		err = to.Link(s.ctx, s.plan.Step.Dir)
	}
	return path, err
}

func (all sources) carry(ctx context.Context, to stage.Folder, c spec.Cargo) error {
	source, inStore := all[c.Source]
	switch {
	case inStore && c.Archive:
		return to.Download(ctx, stage.Unpacked, source.files, c.Name, source.ticket)
	case inStore:
		return to.Download(ctx, stage.Copied, source.files, c.Name, source.ticket)
	case c.Archive:
		return to.Unpack(ctx, c.Source, c.Name)
	}
	return to.Put(ctx, c.Source, c.Name)
}

// environmentIn lets ranks find the libraries, and the MPI, that were sent to a private folder.
func environmentIn(folder string, step *spec.Step, env []string) []string {
	prepend := func(name, dir string) {
		value := strings.TrimSuffix(dir+":"+environ.Get(env, name), ":")
		env = environ.Merge(env, []string{name + "=" + value})
	}
	if step.SendLibraries {
		prepend("LD_LIBRARY_PATH", filepath.Join(folder, spec.LibraryFolder))
	}
	if cameInArchive := strings.Contains(step.Mpirun, "/") && filepath.IsLocal(step.Mpirun); cameInArchive {
		prefix := filepath.Join(folder, step.Mpirun, "../..")
		prepend("LD_LIBRARY_PATH", prefix+"/lib")
		prepend("PATH", prefix+"/bin")
		env = environ.Merge(env, []string{"OPAL_PREFIX=" + prefix, "PRTE_PREFIX=" + prefix, "PMIX_PREFIX=" + prefix})
	}
	return env
}
