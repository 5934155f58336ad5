package referee

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
	"golang.org/x/sys/unix"
)

// Describe words how a process ended, and returns the status that a shell would give.
func Describe(exit wire.Exit) (status int, cause allocator.Cause, words string) {
	switch {
	case !exit.Started:
		return exit.Code, record.NotRunnable, "could not be started: " + exit.Detail
	case exit.Signal != 0:
		return 128 + int(exit.Signal), record.Signal, fmt.Sprintf("was killed by %s (%s)", unix.SignalName(exit.Signal), exit.Signal)
	case exit.Code != 0:
		cause = record.Exit
	}
	return exit.Code, cause, fmt.Sprintf("exited with status %d", exit.Code)
}

func (r *Referee) blame(rank, code int, cause allocator.Cause, what string) record.Outcome {
	return record.Outcome{Code: code, Cause: cause, Reason: fmt.Sprintf("rank %d on host %s %s", rank, r.Hosts[rank], what)}
}

func (r *Referee) exitOutcome(rank int, exit wire.Exit) (o record.Outcome) {
	code, cause, words := Describe(exit)
	switch {
	case exit.Fault != "":
		return r.faultOutcome(rank, exit)
	case cause != "":
		if o = r.blame(rank, code, cause, words); exit.Signal == syscall.SIGKILL {
			o.Hint = "mpiyarn did not send that signal; the kernel does when memory runs out, so try a larger --memory"
		}
	case exit.Joined && !exit.Left:
		o = r.blame(rank, 1, record.NoFinalize, "exited without calling MPI_Finalize")
	}
	return o
}

func (r *Referee) faultOutcome(rank int, exit wire.Exit) (o record.Outcome) {
	switch exit.Fault {
	case wire.Aborted:
		o = r.blame(rank, cmp.Or(exit.Code&0xff, 1), record.Abort, fmt.Sprintf("called MPI_Abort with code %d", exit.Code))
	case wire.Overdrawn:
		o = r.blame(rank, 128+int(syscall.SIGKILL), allocator.OutOfMemory, "went over its memory: "+exit.Detail)
		o.Hint = "ask for more with --memory"
	case wire.MissingLib:
		o = r.blame(rank, exit.Code, record.MissingLib, "could not load the library "+exit.Detail)
		o.Hint = "add its folder to LD_LIBRARY_PATH, or copy it to the hosts with --send-libs"
	case wire.WrongMPI:
		launcher := "no mpirun was found to start it"
		if r.viaMpirun() {
			launcher = "the mpirun is " + r.Finding.Mpirun.String()
		} else if r.Finding.Family != mpi.None {
			launcher = "it was started for " + r.Finding.Family.String()
		}
		o = r.blame(rank, record.ExitOurFault, record.WrongMPI, fmt.Sprintf("loaded %s, but %s; each rank would run as a job of its own", exit.Detail, launcher))
		o.Hint = "put that MPI first on the PATH, or choose it with --mpi or --mpirun"
	default:
		o = r.blame(rank, record.ExitOurFault, record.WrongMPI, "needs more than direct wire-up gives: "+exit.Detail)
		o.Hint = "use --wireup mpirun"
	}
	return o
}

func (r *Referee) mpirunFailure(what string) record.Outcome {
	if gist := r.gist(); gist != "" {
		what += "; it said: " + gist
	}
	return record.Outcome{Code: record.ExitOurFault, Cause: record.MpirunFailed, Reason: what}
}

func (r *Referee) helperOutcome(role int, exit wire.Exit, host string) record.Outcome {
	_, _, words := Describe(exit)
	name := "mpirun"
	if role == wire.DaemonRank {
		name = "mpirun's daemon"
	}
	return r.mpirunFailure(fmt.Sprintf("%s on host %s %s", name, host, words))
}

func (r *Referee) mpirunOutcome() record.Outcome {
	if r.mpirun == nil {
		return r.mpirunFailure("mpirun began to end the ranks, or one of its processes was killed")
	}
	return r.helperOutcome(wire.MpirunRank, *r.mpirun, r.Hosts[0])
}

func (r *Referee) lateOutcome(hosts []string) record.Outcome {
	if len(hosts) > 8 {
		hosts = append(hosts[:8], fmt.Sprintf("and %d more", len(hosts)-8))
	}
	o := r.mpirunFailure(fmt.Sprintf("mpirun on host %s did not start the ranks on %s within %s", r.Hosts[0], strings.Join(hosts, ", "), r.StartTimeout))
	o.Hint = "a firewall may stand between the hosts; try --interface, or a longer --start-timeout"
	return o
}
