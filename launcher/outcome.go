package launcher

import (
	"errors"
	"syscall"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
)

// OutcomeOf words an error as the end of a job.
func OutcomeOf(err error) record.Outcome {
	if ended := (outcomeError{}); errors.As(err, &ended) {
		return ended.Outcome
	}
	o := record.Outcome{Code: record.ExitOurFault, Cause: record.Internal, Reason: err.Error()}
	if known, ok := errors.AsType[*allocator.Error](err); ok {
		o.Cause, o.Hint = known.Cause, known.Fix
	} else if mismatch, ok := errors.AsType[*mpi.Error](err); ok {
		o.Cause, o.Hint = record.WrongMPI, mismatch.Fix
	}
	switch o.Cause {
	case allocator.Cancelled, record.Dependency:
		o.Code = record.ExitCancelled
	case allocator.TimeLimit:
		o.Code = record.ExitTimeLimit
	case allocator.OutOfMemory:
		o.Code = 128 + int(syscall.SIGKILL)
	}
	return o
}

// An outcomeError is an error that already knows its exit status.
type outcomeError struct{ record.Outcome }

func (e outcomeError) Error() string { return e.Reason }

// Fail returns an error that OutcomeOf turns back into o.
func Fail(o record.Outcome) error { return outcomeError{o} }

func cancelled(reason string) record.Outcome {
	return record.Outcome{Code: record.ExitCancelled, Cause: allocator.Cancelled, Reason: reason}
}
