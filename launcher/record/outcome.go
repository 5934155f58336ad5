package record

import "github.com/mpiyarn/mpiyarn/allocator"

// The causes that a launcher adds to those of package allocator.
const (
	Exit         allocator.Cause = "exit"
	Signal       allocator.Cause = "signal"
	Abort        allocator.Cause = "mpi_abort"
	NoFinalize   allocator.Cause = "no_finalize"
	MissingLib   allocator.Cause = "missing_library"
	NotRunnable  allocator.Cause = "not_runnable"
	WrongMPI     allocator.Cause = "mpi_mismatch"
	MpirunFailed allocator.Cause = "mpirun_failed"
	Silence      allocator.Cause = "silence"
	Network      allocator.Cause = "network"
	Transfer     allocator.Cause = "transfer_failed"
	OutputLost   allocator.Cause = "output_lost"
	StepsFailed  allocator.Cause = "steps_failed"
	Dependency   allocator.Cause = "dependency"
	LauncherLost allocator.Cause = "launcher_lost"
	Internal     allocator.Cause = "error"
)

// The exit statuses that are not a rank's.
const (
	ExitTimeLimit = 124
	ExitOurFault  = 125
	ExitCancelled = 143
)

// An Outcome is how a job or a step ended. The zero value is success.
type Outcome struct {
	Code   int             `json:"exit_code"`
	Cause  allocator.Cause `json:"cause,omitempty"`
	Reason string          `json:"reason,omitempty"`
	Hint   string          `json:"hint,omitempty"`
}

// State returns the final state that the outcome stands for.
func (o Outcome) State() State {
	switch o.Cause {
	case "":
		return Succeeded
	case allocator.Cancelled, Dependency:
		return Cancelled
	}
	return Failed
}
