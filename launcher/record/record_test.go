package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// The sample is a record of version 1 and the status that it stands for. Later releases may add fields to that.
func TestKeptSampleOpensWhole(t *testing.T) {
	store := Store{"testdata/v1"}
	status, _, err := store.Read("1")
	if err != nil {
		t.Fatal(err)
	}
	var got, want map[string]json.RawMessage
	text, _ := json.Marshal(status)
	kept, _ := os.ReadFile("testdata/v1/status.json")
	if json.Unmarshal(text, &got) != nil || json.Unmarshal(kept, &want) != nil {
		t.Fatal("the sample is damaged")
	}
	for field, value := range want {
		if !bytes.Equal(got[field], value) {
			t.Errorf("%s is %s, want %s", field, got[field], value)
		}
	}
	var printed string
	store.FollowTail("1").Read(func(o Output) { printed += fmt.Sprintf("%d:%s", o.Rank, o.Data) })
	if summary, _ := store.Summary("1"); printed != "0:hello\n" || summary.State != Failed {
		t.Errorf("the output is %q and the summary %+v", printed, summary)
	}
}

func TestRecordCutShortStillOpens(t *testing.T) {
	whole, _ := os.ReadFile("testdata/v1/jobs/1/" + eventsFile)
	store := Store{t.TempDir()}
	_ = os.MkdirAll(store.Path("1"), 0o700)
	for length := bytes.IndexByte(whole, '\n') + 1; length < len(whole); length += 37 {
		_ = os.WriteFile(store.Path("1")+"/"+eventsFile, whole[:length], 0o600)
		if s, _, err := store.Read("1"); err != nil || s.Outcome().Cause != LauncherLost {
			t.Fatalf("cut at %d: %+v, %v", length, s, err)
		}
	}
	_ = os.WriteFile(store.Path("1")+"/"+eventsFile, bytes.Replace(whole, []byte(`"version":1`), []byte(`"version":2`), 1), 0o600)
	if _, _, err := store.Read("1"); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later version: %v", err)
	}
}

func add(t *testing.T, store Store, ends bool) string {
	id, err := store.Create()
	if err != nil {
		t.Fatal(err)
	}
	w, _ := store.Append(id, func(Event) {})
	if w.Add(Event{Kind: Submitted, Job: &Job{Version: Version, ID: id}}); ends {
		w.Add(Event{Kind: Ended, Outcome: &Outcome{}})
		_ = w.Close()
	}
	_ = w.Flush()
	return id
}

func TestLeaseOfAnotherHost(t *testing.T) {
	store := Store{t.TempDir()}
	id := add(t, store, false)
	_ = os.WriteFile(store.Path(id)+"/"+leaseFile, []byte("elsewhere 0\n"), 0o600)
	for age, want := range map[time.Duration]State{LeaseLimit / 2: Pending, 2 * LeaseLimit: Failed} {
		store.Renew(id, time.Now().Add(-age))
		if s, _ := store.Summary(id); s.State != want {
			t.Errorf("with a lease of age %s it is %s", age, s.State)
		}
	}
}

func TestPruneAndList(t *testing.T) {
	store := Store{t.TempDir()}
	for i := range 12 {
		add(t, store, i != 1)
	}
	expect := func(want string) {
		t.Helper()
		if ids, _ := store.IDs(); fmt.Sprint(ids) != want {
			t.Errorf("the jobs are %v, want %s", ids, want)
		}
	}
	if jobs, _ := store.List(1); len(jobs) != 2 || jobs[0].ID != "2" || jobs[1].ID != "12" {
		t.Errorf("the list is %v", jobs)
	}
	store.Prune(time.Hour, 4, time.Now())
	expect("[2 9 10 11 12]")
	store.Prune(time.Hour, 4, time.Now().Add(2*time.Hour))
	add(t, store, true)
	expect("[2 13]")
}

func TestTailKeepsTheEnd(t *testing.T) {
	store := Store{t.TempDir()}
	tail := store.Tail(add(t, store, false), 1000)
	for i := range 5000 {
		if tail.Add(1, 0, 1, fmt.Appendf(nil, "%9d\n", i)); i%7 == 0 && i < 4000 {
			_ = tail.Flush()
		}
	}
	_ = tail.Flush()
	var kept []int64
	store.FollowTail("1").Read(func(o Output) { kept = append(kept, o.At/10) })
	if len(kept) < 100 || len(kept) > 150 || !slices.IsSorted(kept) || kept[len(kept)-100] != 4900 {
		t.Errorf("it kept the lines %v", kept)
	}
}

func FuzzRecord(f *testing.F) {
	sample, _ := os.ReadFile("testdata/v1/jobs/1/" + eventsFile)
	f.Add(sample)
	f.Add([]byte("0 1 0 1 2\nab"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if read := readOutputs(bytes.NewReader(data), func(Output) {}); read > int64(len(data)) {
			t.Errorf("read %d of %d bytes", read, len(data))
		}
		var s Status
		for line := range bytes.Lines(data) {
			var e Event
			_ = json.Unmarshal(line, &e)
			s.Apply(e)
		}
		if strings.ContainsAny(Printable(string(data)), "\x1b\r\n\u009b") {
			t.Error("a control character was left")
		}
	})
}
