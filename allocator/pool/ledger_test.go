package pool

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestKeptSampleOpensAndExpires(t *testing.T) {
	sample, _ := os.ReadFile("testdata/v1.json")
	l, err := parseLedger(sample)
	if err != nil {
		t.Fatal(err)
	}
	if again, _ := json.Marshal(l); string(again) != strings.Join(strings.Fields(string(sample)), "") {
		t.Errorf("it came back as %s", again)
	}
	began := time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		minutes time.Duration
		want    string
	}{{0, "0 granted, 1 unhealthy, 0 ended"}, {2, "1 granted, 0 unhealthy, 1 ended"}, {11, "2 granted, 0 unhealthy, 2 ended"}} {
		now := began.Add(c.minutes * time.Minute)
		l.expire(now)
		grants, _ := l.turn(l.find("B"), now)
		if got := fmt.Sprintf("%d granted, %d unhealthy, %d ended", len(grants), len(l.Sick), len(l.Ended)); got != c.want {
			t.Errorf("after %d minutes: %s", c.minutes, got)
		}
	}
	if _, err := parseLedger([]byte(`{"version": 2}`)); err == nil {
		t.Error("a later version was read")
	}
}

// The first release wrote this sample while one job ran, one waited and a host was unhealthy.
func TestReleasedStateOpensWhole(t *testing.T) {
	sample, _ := os.ReadFile("testdata/v1-in-use.json")
	l, err := parseLedger(sample)
	if err != nil {
		t.Fatal(err)
	}
	if again, _ := json.Marshal(l); string(again) != string(sample) {
		t.Errorf("it came back as %s", again)
	}
	running, waiting := l.Jobs[0], l.Jobs[1]
	if grants, _ := l.turn(waiting, running.Started); len(grants) != 0 {
		t.Errorf("the waiting job got %d containers while the other ran", len(grants))
	}
	l.leave(running.Key, finished)
	if grants, _ := l.turn(waiting, running.Started); len(grants) != 4 {
		t.Errorf("the waiting job got %d containers of an empty pool, want 4", len(grants))
	}
}

func TestStateIsPrivateUnlessTheFolderIsAGroups(t *testing.T) {
	for dirMode, want := range map[os.FileMode]os.FileMode{0o755: 0o600, 0o770: 0o660, 0o777: 0o600} {
		path := filepath.Join(t.TempDir(), "pool.json")
		_ = os.Chmod(filepath.Dir(path), dirMode)
		_, err := stateFile(path).transact(t.Context(), func(*ledger) {})
		for _, file := range []string{path, path + ".lock"} {
			if info, _ := os.Stat(file); err != nil || info.Mode() != want {
				t.Errorf("in a folder of mode %o: %v, %v", dirMode, info.Mode(), err)
			}
		}
	}
}
