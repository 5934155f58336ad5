package launcher

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

func (l *launch) listensForSilence() bool {
	return l.step.Silence > 0 && l.referee.Launched() && !l.referee.Stopping() && !l.suspended && l.referee.Deadline().IsZero()
}

// silence asks the agents what the silent ranks are doing.
func (l *launch) silence() record.Outcome {
	ctx, cancel := context.WithTimeout(l.ctx, 5*time.Second)
	defer cancel()
	var busy, idle []int
	answers, _ := gather(l.members, func(m *member) (*wire.Answer, error) { return m.ask(ctx, wire.Survey, nil) })
	for _, a := range slices.DeleteFunc(answers, func(a *wire.Answer) bool { return a == nil }) {
		busy = append(busy, a.Busy...)
		idle = append(idle, slices.DeleteFunc(a.Alive, func(rank int) bool { return slices.Contains(a.Busy, rank) })...)
	}
	return record.Outcome{
		Code: record.ExitTimeLimit, Cause: record.Silence,
		Reason: fmt.Sprintf("no rank printed for %s; ranks still there and using the CPU: %s; still there and idle: %s", l.step.Silence, rankList(busy), rankList(idle)),
		Hint:   "a rank that waits in an MPI call uses the CPU too; if the program is only quiet, raise --silence-timeout",
	}
}

// rankList words ranks as 0-3,7.
func rankList(ranks []int) string {
	slices.Sort(ranks)
	var parts []string
	for i, first := 0, 0; i < len(ranks); i++ {
		if i+1 < len(ranks) && ranks[i+1] == ranks[i]+1 {
			continue
		}
		if parts = append(parts, fmt.Sprint(ranks[first])); i > first {
			parts[len(parts)-1] += fmt.Sprint("-", ranks[i])
		}
		first = i + 1
	}
	if len(parts) == 0 {
		return "none"
	}
	return strings.Join(parts, ",")
}
