package agent

import (
	"errors"
	"strings"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/proc"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/mpi"
	"golang.org/x/sys/unix"
)

// inspect says whether this host can use the folder, has the programs, and which MPI it would use.
func (a *agent) inspect(q *wire.Inquiry) *wire.Answer {
	dir, env := string(q.Dir), environ.Merge(environ.WithoutManager(a.hostEnv), []string{"HOME=" + a.dir}, q.Env) // Open MPI 5 needs a home
	answer := &wire.Answer{}
	err := unix.Access(dir+"/.", unix.X_OK)
	if answer.Readable = err == nil; answer.Readable && q.Writable {
		err = unix.Access(dir, unix.W_OK)
	}
	if err != nil {
		answer.DirFault = err.Error()
	}
	query := mpi.Query{Family: q.Family, Mpirun: string(q.Mpirun), Wireup: q.Wireup, Dir: dir}
	for i, argv := range q.Commands {
		if query.Commands = append(query.Commands, argv); unix.Access(mpi.LookPath(argv[0], dir, environ.Get(env, "PATH")), unix.X_OK) != nil {
			answer.Missing = append(answer.Missing, i)
		}
	}
	if err != nil || len(answer.Missing) > 0 {
		return answer
	}
	query.Getenv = func(name string) string { return environ.Get(env, name) }
	query.Run = func(more []string, argv ...string) (string, error) {
		return a.parent.Output(proc.Command{Path: argv[0], Argv: argv, Dir: dir, Env: environ.Merge(env, more)}, 20*time.Second)
	}
	a.inspecting.Lock()
	defer a.inspecting.Unlock()
	key := strings.Join([]string{dir, query.Getenv("PATH"), query.Getenv("LD_LIBRARY_PATH"), query.Getenv("LD_PRELOAD")}, "\x00")
	if a.caches[key] == nil {
		a.caches[key] = map[string]any{}
	}
	query.Cache = a.caches[key]
	answer.Finding, err = mpi.Find(query)
	errors.As(err, &answer.Error)
	return answer
}
