package allocator

import "fmt"

// A Cause is a fixed word for why something ended. It appears in a job's JSON.
type Cause string

// The causes that a cluster can give.
const (
	Refused        Cause = "refused"
	AcquireTimeout Cause = "acquire_timeout"
	ManagerFailed  Cause = "manager_failed"
	ContainerLost  Cause = "container_lost"
	HostLost       Cause = "host_lost"
	Preempted      Cause = "preempted"
	OutOfMemory    Cause = "memory_limit"
	Cancelled      Cause = "cancelled"
	TimeLimit      Cause = "time_limit"
)

// An Error is a failure with its cause and, if one is known, its fix.
type Error struct {
	Cause       Cause
	Reason, Fix string
}

// Errorf returns an Error with no fix.
func Errorf(cause Cause, format string, args ...any) *Error {
	return &Error{Cause: cause, Reason: fmt.Sprintf(format, args...)}
}

// Hintf adds the fix.
func (e *Error) Hintf(format string, args ...any) *Error {
	e.Fix = fmt.Sprintf(format, args...)
	return e
}

func (e *Error) Error() string { return e.Reason }
