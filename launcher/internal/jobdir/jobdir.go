// Package jobdir is what the writer and the readers of a record share: the names in its folder, and its lease.
package jobdir

import "strconv"

// The files of a record, which is a folder named by the job's id.
const (
	EventsFile  = "events.jsonl"
	SummaryFile = "summary.json" // the final status without its steps; only a cache
	LeaseFile   = "lease"
	CancelFile  = "cancel"
	// OutputPrefix and a number name a segment of the output's tail.
	OutputPrefix = "output."
)

// Reserve is disk space set aside at the start, so that a job can still record its end on a full disk.
const Reserve = 64 << 10

// Segment returns the path of a segment of the tail. It holds pieces, each a line and then the data:
//
//	AT STEP RANK FD LENGTH\n
func Segment(dir string, n int) string { return dir + "/" + OutputPrefix + strconv.Itoa(n) }
