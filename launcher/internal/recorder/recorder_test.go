package recorder

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/jobdir"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

func add(t *testing.T, store record.Store, ends bool) string {
	id, err := Create(store)
	if err != nil {
		t.Fatal(err)
	}
	w, _ := Append(store, id, func(record.Event) {})
	if w.Add(record.Event{Kind: record.Submitted, Job: &record.Job{Version: record.Version, ID: id}}); ends {
		w.Add(record.Event{Kind: record.Ended, Outcome: &record.Outcome{}})
		_ = w.Close()
	}
	_ = w.Flush()
	return id
}

func TestLeaseOfAnotherHost(t *testing.T) {
	store := record.Store{Dir: t.TempDir()}
	id := add(t, store, false)
	_ = os.WriteFile(store.Path(id)+"/"+jobdir.LeaseFile, []byte("elsewhere 0\n"), 0o600)
	for age, want := range map[time.Duration]record.State{jobdir.LeaseLimit / 2: record.Pending, 2 * jobdir.LeaseLimit: record.Failed} {
		jobdir.Renew(store.Path(id), time.Now().Add(-age))
		if s, _ := store.Summary(id); s.State != want {
			t.Errorf("with a lease of age %s it is %s", age, s.State)
		}
	}
}

func TestPruneAndList(t *testing.T) {
	store := record.Store{Dir: t.TempDir()}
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
	Prune(store, time.Hour, 4, time.Now())
	expect("[2 9 10 11 12]")
	Prune(store, time.Hour, 4, time.Now().Add(2*time.Hour))
	add(t, store, true)
	expect("[2 13]")
}

func TestTailKeepsTheEnd(t *testing.T) {
	store := record.Store{Dir: t.TempDir()}
	tail := NewTail(store.Path(add(t, store, false)), 1000)
	for i := range 5000 {
		if tail.Add(1, 0, 1, fmt.Appendf(nil, "%9d\n", i)); i%7 == 0 && i < 4000 {
			_ = tail.Flush()
		}
	}
	_ = tail.Flush()
	var kept []int64
	store.FollowTail("1").Read(func(o record.Output) { kept = append(kept, o.At/10) })
	if len(kept) < 100 || len(kept) > 150 || !slices.IsSorted(kept) || kept[len(kept)-100] != 4900 {
		t.Errorf("it kept the lines %v", kept)
	}
}
