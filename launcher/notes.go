package launcher

import (
	"fmt"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// hear passes the record's events to those who follow the whole job.
func (j *job) hear(e record.Event) {
	if e.StepID == 0 && e.Kind != record.Stepped || j.spec.Order != nil {
		j.owner.tell(e)
		j.streams.tell(e)
	}
}

// add records an event, which may be about a task. Any goroutine may call it.
func (j *job) add(t *task, e record.Event) {
	if t != nil && e.Step == nil {
		e.StepID = t.id
	}
	j.record.Add(e)
	if t != nil && t.order.peer != nil && t.order.peer != j.owner {
		e.Time = time.Now()
		t.order.peer.tell(e)
	}
}

func (j *job) note(t *task, format string, args ...any) {
	j.add(t, record.Event{Kind: record.Noted, Text: fmt.Sprintf(format, args...)})
}

// noteOnce gives a note unless the same one was given for any step.
func (j *job) noteOnce(t *task, format string, args ...any) {
	if _, told := j.once.LoadOrStore(fmt.Sprintf(format, args...), true); !told {
		j.note(t, format, args...)
	}
}

func (j *job) detail(t *task, format string, args ...any) {
	j.add(t, record.Event{Kind: record.Decided, Text: fmt.Sprintf(format, args...)})
}

func (j *job) enter(state record.State) {
	if j.state != state {
		j.state = state
		j.add(nil, record.Event{Kind: record.Changed, State: state})
	}
}

func (j *job) flush() { j.diskFault("the job's record", j.record.Flush()) }

func (j *job) diskFault(what string, err error) {
	if err == nil {
		return
	}
	if _, told := j.once.LoadOrStore(what, true); !told {
		j.note(nil, "cannot write %s (%v); the job goes on", what, err)
	}
}
