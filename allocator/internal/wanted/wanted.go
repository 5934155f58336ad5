// Package wanted keeps a job's open asks for the backends that grant containers themselves.
package wanted

import (
	"maps"
	"slices"

	"github.com/mpiyarn/mpiyarn/allocator"
)

// A Table is one job's asks. Its zero value is ready to use.
type Table struct {
	rows  map[int]allocator.Ask
	avoid map[string]bool
}

// Update applies a plan.
func (w *Table) Update(plan allocator.Plan) {
	if w.rows == nil {
		w.rows, w.avoid = map[int]allocator.Ask{}, map[string]bool{}
	}
	for _, ask := range plan.Asks {
		if ask.Place == allocator.Anywhere {
			w.rows[ask.Priority] = ask
		}
	}
	for _, host := range plan.Avoid {
		w.avoid[host] = true
	}
	for _, host := range plan.Allow {
		delete(w.avoid, host)
	}
}

// Asks returns the open asks, the most urgent first.
func (w *Table) Asks() []allocator.Ask {
	var asks []allocator.Ask
	for _, priority := range slices.Sorted(maps.Keys(w.rows)) {
		if w.rows[priority].Count > 0 {
			asks = append(asks, w.rows[priority])
		}
	}
	return asks
}

// Avoids reports whether the job refuses the host.
func (w *Table) Avoids(host string) bool { return w.avoid[host] }

// Granted counts a container against its ask.
func (w *Table) Granted(c allocator.Container) {
	row := w.rows[c.Priority]
	row.Count--
	w.rows[c.Priority] = row
}
