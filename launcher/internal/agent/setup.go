package agent

import (
	"os"
	"path/filepath"
	"strconv"

	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
)

// markVariable tells whose an orphan is.
const markVariable = "MPIYARN_LAUNCH"

func (t *attempt) hostfile() string { return t.dir + ".hosts" }

// setUp makes the files that an attempt's processes need, and returns their environment.
func (t *attempt) setUp(setup *wire.Prepare) ([]string, error) {
	if err := t.agent.folders.Make(); err != nil { // a disk that was full may have room by now
		return nil, err
	}
	env := environ.Merge(t.agent.hostEnv, setup.Env, []string{
		"MPIYARN_HOSTFILE=" + t.hostfile(),
		markVariable + "=" + strconv.Itoa(t.id),
		"PWD=" + string(setup.Dir),
	})
	for _, name := range []string{"HOME", "TMPDIR"} {
		folder, err := t.substituteFor(name, environ.Get(env, name), setup.Own)
		if err != nil {
			return nil, err
		}
		if folder != "" {
			env = environ.Merge(env, []string{name + "=" + folder})
		}
	}
	return env, os.WriteFile(t.hostfile(), []byte(setup.Hostfile), 0o600)
}

// substituteFor returns a folder in place of the user's HOME or TMPDIR, or "" if none is needed.
// The user's own may not exist here, and another account is not told of them.
func (t *attempt) substituteFor(name, value string, runsAsUser bool) (string, error) {
	if _, err := os.Stat(value); err == nil || runsAsUser && value == "" {
		return "", nil
	}
	if home := os.Getenv("HOME"); runsAsUser && name == "HOME" && home != "" {
		return home, nil
	}
	folder := filepath.Join(t.agent.folders.Dir, name)
	return folder, t.agent.folders.MakeBelow(folder)
}
