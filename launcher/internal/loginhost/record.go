package loginhost

import (
	"github.com/mpiyarn/mpiyarn/launcher/internal/recorder"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// A jobRecord is the supervisor's Record in a state folder.
type jobRecord struct {
	*recorder.Writer
	tail  *recorder.Tail
	store record.Store
	// other follows the job that this one waits for, whose id is otherID.
	other   *record.Reader
	otherID string
}

// End writes the last output first, so that whoever sees the end can read it all.
func (r *jobRecord) End(end record.Event) (record.Event, error) {
	r.tail.Flush()
	return r.Writer.End(end)
}

func (r *jobRecord) StateOf(id string) (record.State, string, error) {
	if r.other == nil || r.otherID != id {
		r.other = r.store.Follow(id)
		r.otherID = id
	}
	_, err := r.other.Read()
	status := r.other.Status
	if status.State.Ended() {
		r.other = nil // with all its steps
	}
	return status.State, status.Reason, err
}
