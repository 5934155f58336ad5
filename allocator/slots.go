package allocator

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mpiyarn/mpiyarn/allocator/internal/backfill"
)

// A Slot is room for one rank in a container.
type Slot struct {
	Container, Host string
	Index           int
	Size            Resources // one rank's share
	shape, order    int
}

// slots is the Room of a job's steps. A suspended run leaves its slots' CPUs
// free, but keeps its memory there and can resume nowhere else.
type slots struct {
	all    []Slot
	runs   map[string]*run
	owner  map[Slot]string
	seats  map[string][]Slot
	parked map[Slot]int64 // memory of suspended runs, in MiB
}

func (s *slots) Clone() backfill.Room {
	c := *s
	c.owner, c.seats = maps.Clone(s.owner), maps.Clone(s.seats)
	return &c
}

func (s *slots) Free(id string) {
	for _, slot := range s.seats[id] {
		delete(s.owner, slot)
	}
	delete(s.seats, id)
}

func (s *slots) Take(id string) bool {
	r := s.runs[id]
	if r.width() > len(s.all)-len(s.owner) {
		return false
	}
	chosen := r.suspendedOn
	if chosen == nil {
		chosen = s.choose(r.Run, false)
	}
	if chosen == nil || slices.ContainsFunc(chosen, func(slot Slot) bool { return s.owner[slot] != "" }) {
		return false
	}
	for _, slot := range chosen {
		s.owner[slot] = id
	}
	s.seats[id] = chosen
	return true
}

// choose returns slots in rank order, on as few hosts as it can, or nil.
// With idle set it imagines that nothing else runs.
func (s *slots) choose(r Run, idle bool) []Slot {
	var chosen []Slot
	taken, onHost := map[Slot]bool{}, map[string]int{}
	for part, shape := range r.Shapes {
		var hosts [][]Slot
		index := map[string]int{}
		for _, slot := range s.all {
			if taken[slot] || !idle && s.owner[slot] != "" || !s.suits(slot, shape.PerRank, idle) || r.ByShape && slot.shape != part {
				continue
			}
			i, ok := index[slot.Host]
			if !ok {
				i, index[slot.Host], hosts = len(hosts), len(hosts), append(hosts, nil)
			}
			if r.MaxRanksPerHost == 0 || onHost[slot.Host]+len(hosts[i]) < r.MaxRanksPerHost {
				hosts[i] = append(hosts[i], slot)
			}
		}
		hosts = slices.DeleteFunc(hosts, func(free []Slot) bool { return len(free) == 0 })
		picked := pack(hosts, shape.Max)
		if len(picked) < shape.Min {
			return nil
		}
		slices.SortStableFunc(picked, func(a, b Slot) int { return index[a.Host] - index[b.Host] })
		for _, slot := range picked {
			taken[slot] = true
			onHost[slot.Host]++
		}
		chosen = append(chosen, picked...)
	}
	return chosen
}

// pack takes up to n slots: the tightest host that holds the rest, else the roomiest.
func pack(hosts [][]Slot, n int) (picked []Slot) {
	slices.SortStableFunc(hosts, func(a, b []Slot) int { return len(b) - len(a) })
	for ; len(hosts) > 0 && len(picked) < n; hosts = hosts[1:] {
		rest, best := n-len(picked), hosts[0]
		for _, free := range hosts {
			if len(free) < rest {
				break
			} else if len(free) < len(best) {
				best = free
			}
		}
		picked = append(picked, best[:min(rest, len(best))]...)
	}
	return picked
}

func (s *slots) suits(slot Slot, need Resources, idle bool) bool {
	if need.MemoryMiB = cmp.Or(need.MemoryMiB, slot.Size.MemoryMiB); !idle && len(s.parked) > 0 {
		need.MemoryMiB += s.parked[slot]
	}
	return slot.Size.Covers(need)
}

// park adds (1) or removes (-1) the memory of a suspended run.
func (s *slots) park(r *run, sign int64) {
	for _, slot := range r.suspendedOn {
		s.parked[slot] += sign * cmp.Or(r.Shapes[0].PerRank.MemoryMiB, slot.Size.MemoryMiB)
	}
}
