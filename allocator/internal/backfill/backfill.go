// Package backfill lets later work pass the head of a line where that cannot delay it. It does no I/O.
package backfill

import (
	"slices"
	"time"
)

// Depth bounds how far behind the head we look for a gap filler.
const Depth = 200

// A Claim is a job or step that waits for room, or has it.
type Claim struct {
	ID string
	// Left is the longest that it will still run, or 0 if that is unknown.
	Left time.Duration
}

// A Room is whatever the claims compete for: a pool's hosts, or a job's slots.
type Room interface {
	// Take gives a claim its room, if there is enough.
	Take(id string) bool
	// Free takes a claim's room away.
	Free(id string)
	Clone() Room
}

// Admit lets waiting claims into the room in order, and returns those that got
// in. Once one must wait, a later one gets in only if its end is known and it
// does not delay that head.
func Admit(waiting, running []Claim, room Room) (admitted []string) {
	running = slices.Clone(running)
	for len(waiting) > 0 && room.Take(waiting[0].ID) {
		admitted, running = append(admitted, waiting[0].ID), append(running, waiting[0])
		waiting = waiting[1:]
	}
	if len(waiting) < 2 {
		return admitted
	}
	head := waiting[0].ID
	var gap time.Duration
	var leaving []string
	for _, c := range waiting[1:min(len(waiting), Depth)] {
		if c.Left == 0 || !room.Take(c.ID) {
			continue
		}
		if leaving == nil {
			before := room.Clone()
			before.Free(c.ID)
			gap, leaving = startOf(head, running, before)
		}
		if c.Left > gap && !fitsWithout(head, leaving, room) {
			room.Free(c.ID)
			continue
		}
		if admitted = append(admitted, c.ID); c.Left <= gap {
			leaving = append(leaving, c.ID)
		}
	}
	return admitted
}

// startOf returns how long the head is sure to wait, and who must leave first.
// A claim with no known end may end at any moment, so it opens no gap.
func startOf(head string, running []Claim, room Room) (gap time.Duration, leaving []string) {
	slices.SortStableFunc(running, func(a, b Claim) int { return int(min(max(a.Left-b.Left, -1), 1)) })
	leaving = []string{}
	for _, c := range running {
		room.Free(c.ID)
		gap, leaving = c.Left, append(leaving, c.ID)
		if room.Take(head) {
			break
		}
	}
	return gap, leaving
}

func fitsWithout(head string, leaving []string, room Room) bool {
	room = room.Clone()
	for _, id := range leaving {
		room.Free(id)
	}
	return room.Take(head)
}
