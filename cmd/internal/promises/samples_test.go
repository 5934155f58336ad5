package promises

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/mpiyarn/mpiyarn/cmd/internal/command"
)

// testdata/v1 holds a state folder that the first release wrote and a settings file
// with all of its keys. The folder "shown" has what that release printed for them.
// The samples of the pool's state are in that package.

// useSamples points mpiyarn at a copy of the samples, and returns the copy's folder.
func useSamples(t *testing.T) string {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	leases, _ := filepath.Glob(dir + "/state/jobs/*/lease")
	for _, lease := range leases {
		if err := os.Chtimes(lease, time.Time{}, time.Now().Add(-time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("XDG_CONFIG_HOME", dir)
	return dir
}

// printed runs a command in this process, and returns its standard output.
func printed(t *testing.T, args ...string) string {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	stdout := os.Stdout
	os.Stdout = out
	status := command.Main(append([]string{"mpiyarn"}, args...))
	os.Stdout = stdout
	if status != 0 {
		t.Fatalf("%q exited with status %d", args, status)
	}
	return read(t, out.Name())
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func decodeAll(t *testing.T, text string) []any {
	var values []any
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		var value any
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return values
		}
		if err != nil {
			t.Fatal(err)
		}
		values = append(values, value)
	}
}

// expectJSON compares JSON with what the release printed. Fields may have been added.
func expectJSON(t *testing.T, got, released string, ignored ...string) {
	t.Helper()
	ignore := cmp.FilterPath(func(path cmp.Path) bool {
		field, isField := path.Last().(cmp.MapIndex)
		if !isField {
			return false
		}
		then, _ := field.Values()
		return !then.IsValid() || slices.Contains(ignored, field.Key().String())
	}, cmp.Ignore())
	if diff := cmp.Diff(decodeAll(t, released), decodeAll(t, got), ignore); diff != "" {
		t.Errorf("released (-) and now (+):\n%s", diff)
	}
}

func TestReleasedRecordsOpenWhole(t *testing.T) {
	dir := useSamples(t)
	for i, name := range []string{
		"a run on two hosts",
		"a run that failed twice",
		"a script with two steps",
		"a sweep with a failed line",
		"a sweep that resumed another",
		"a cancelled job",
		"a job that could not log in",
		"a job whose launcher was killed",
		"a job whose launcher and keeper were killed",
	} {
		t.Run(name, func(t *testing.T) {
			id := fmt.Sprint(i + 1)
			var ignored []string
			if strings.Contains(name, "keeper") {
				ignored = []string{"ended"} // it is the time of the lease's file
			}
			status := printed(t, "status", "--json", "--state-dir", dir+"/state", id)
			expectJSON(t, status, read(t, dir+"/shown/"+id+".status.json"), ignored...)
			logs := printed(t, "logs", "--json", "--state-dir", dir+"/state", id)
			expectJSON(t, logs, read(t, dir+"/shown/"+id+".logs.jsonl"))
		})
	}
	t.Run("the list", func(t *testing.T) {
		list := printed(t, "list", "--all", "--state-dir", dir+"/state")
		for state, want := range map[string]int{" succeeded ": 2, " failed (": 6, " cancelled (": 1} {
			if got := strings.Count(list, state); got != want {
				t.Errorf("%d jobs are%s, want %d:\n%s", got, state, want, list)
			}
		}
	})
}

func TestReleasedSettingsReadAsBefore(t *testing.T) {
	dir := useSamples(t)
	config := strings.ReplaceAll(printed(t, "config", "--json", "--profile", "big"), dir+"/", "")
	expectJSON(t, config, read(t, dir+"/shown/config.json"))
}
