package mpi

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/mpiyarn/mpiyarn/hostfile"
)

var (
	alias = regexp.MustCompile(aliasPrefix + `(\d+)`)
	// Open MPI says this whenever its ssh has started before it could do what that child has already done.
	harmless = regexp.MustCompile(`(?m)^\[\S+\] plm:[rs]sh: Warning: setpgid.*\n`)

	abortWords      = regexp.MustCompile(`(?s)MPI_ABORT was invoked on rank (\d+).*?(?:with errorcode|Errorcode:) (-?\d+)`)
	unfinishedWords = regexp.MustCompile(`(?s)process rank (\d+) with PID\s+\d+\s+on\s+node\s+\S+\s+exiting\s+(?:improperly|without\s+calling)`)
)

// Tidy puts real names for the made-up ones in mpirun's words, and drops a warning that means nothing.
func Tidy(words string, hosts hostfile.Table) string {
	return alias.ReplaceAllStringFunc(harmless.ReplaceAllString(words, ""), func(name string) string {
		if i, err := strconv.Atoi(name[len(aliasPrefix):]); err == nil && i < len(hosts) {
			return hosts[i].Name
		}
		return name
	})
}

// Aborted finds a call of MPI_Abort in Open MPI's words, the only place where it shows.
func Aborted(words string) (rank, code int, ok bool) {
	m := abortWords.FindStringSubmatch(words)
	if m == nil {
		return 0, 0, false
	}
	rank, _ = strconv.Atoi(m[1])
	code, _ = strconv.Atoi(m[2])
	return rank, code, true
}

// Unfinished finds, in Open MPI's words, a rank that left without MPI_Finalize.
func Unfinished(words string) (rank int, ok bool) {
	m := unfinishedWords.FindStringSubmatch(words)
	if m == nil {
		return 0, false
	}
	rank, _ = strconv.Atoi(m[1])
	return rank, true
}

// GaveUp finds, in Open MPI's words, that a call failed in some rank and ended it.
func GaveUp(words string) bool { return strings.Contains(words, "*** MPI_ERRORS_ARE_FATAL") }
