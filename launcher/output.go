package launcher

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/lines"
	"github.com/mpiyarn/mpiyarn/launcher/internal/mailbox"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
)

const (
	// outputBudget is shared out as the agents' windows. With the loans, it is
	// all the output that the launcher holds for a launch, however slow the reader.
	outputBudget = 16 << 20
	rankBudget   = 512 << 10 // a sweep has many small launches
	maxLoans     = 128
	maxOpenLogs  = 256
	// mpirunRank owns mpirun's own words in a stream.
	mpirunRank = -2
)

// output takes a launch's output from its agents to its reader.
type output struct {
	launch *launch
	window int
	pieces *mailbox.Box[piece]
	loans  chan struct{}
	done   chan struct{} // closed when all is written, or abandoned
	end    sync.Once

	heard, blockedSince atomic.Int64 // in Unix nanoseconds

	mergers map[string]*lines.Merger
	logs    map[string]*os.File
}

type piece struct {
	from     *member // nil for our own words
	rank, fd int     // fd is 0 for the end
	data     []byte
}

func newOutput(l *launch) *output {
	return &output{
		launch: l, window: max(min(outputBudget, rankBudget*len(l.seats))/len(l.members), 2<<10), pieces: mailbox.New[piece](),
		loans: make(chan struct{}, maxLoans), done: make(chan struct{}), mergers: map[string]*lines.Merger{}, logs: map[string]*os.File{},
	}
}

func (o *output) touch() { o.heard.Store(time.Now().UnixNano()) }

// lastHeard is now while the reader holds up the ranks, since that is no silence of theirs.
func (o *output) lastHeard() time.Time {
	if o.stalledFor() > 0 {
		return time.Now()
	}
	return time.Unix(0, o.heard.Load())
}

func (o *output) stalledFor() time.Duration {
	if since := o.blockedSince.Load(); since > 0 {
		return time.Since(time.Unix(0, since))
	}
	return 0
}

func (o *output) receive(m *member, message wire.Message) {
	select {
	case <-o.done:
		return
	default:
	}
	if message.Kind == wire.Output {
		o.pieces.Put(piece{m, message.Rank, message.Code, message.Data})
		return
	}
	go func() {
		select {
		case o.loans <- struct{}{}:
			m.send(wire.Message{Kind: wire.Credit, Code: message.Code})
		case <-o.done:
		}
	}()
}

func (o *output) say(words []byte) { o.pieces.Put(piece{rank: mpirunRank, fd: 2, data: words}) }

func (o *output) close() { o.pieces.Put(piece{}) }

// abandon drops the rest of the output, so that the agents can finish.
func (o *output) abandon() {
	o.end.Do(func() {
		close(o.done)
		o.blockedSince.Store(0)
		o.touch()
		if p := o.launch.task.order.peer; p != nil && p != o.launch.job.owner {
			p.hangUp() // its Done would wait behind the output
		}
		o.launch.broadcast(wire.Message{Kind: wire.Credit, Code: 1 << 40})
	})
}

func (o *output) run() {
	for range o.pieces.Ready() {
		for _, p := range o.pieces.Take() {
			o.blockedSince.Store(time.Now().UnixNano())
			if p.fd == 0 {
				o.closeLogs(true)
				o.end.Do(func() { close(o.done) })
				return
			}
			o.write(p)
			o.touch()
			o.blockedSince.Store(0)
			if p.from != nil && len(p.data) > o.window {
				<-o.loans
			} else if p.from != nil {
				p.from.send(wire.Message{Kind: wire.Credit, Code: len(p.data)})
			}
		}
	}
}

// The names of the two streams that are not files.
const (
	stdout = "\x001"
	stderr = "\x002"
)

// destination returns the name of the file or stream for a rank's output.
func (o *output) destination(rank, fd int) string {
	l := o.launch
	switch {
	case l.step.LogPattern != "" && rank >= 0:
		return expand(l.step.LogPattern, l.job.spec.Job, l.task.id, rank)
	case l.step.LogFile != "":
		return expand(l.step.LogFile, l.job.spec.Job, l.task.id, 0)
	case fd == 1:
		return stdout
	}
	return stderr
}

func (o *output) write(p piece) {
	to := o.destination(p.rank, p.fd)
	if o.mergers[to] == nil {
		o.mergers[to] = &lines.Merger{Label: o.launch.step.Label}
	}
	if p.rank >= 0 {
		o.launch.job.tail.Add(o.launch.task.id, p.rank, p.fd, p.data)
	}
	o.deliver(to, o.mergers[to].Add(p.rank, p.data))
}

func (o *output) deliver(to string, data []byte) {
	j, peer := o.launch.job, o.launch.task.order.peer
	switch fd := int(to[len(to)-1] - '0'); {
	case len(data) == 0:
	case to != stdout && to != stderr:
		j.diskFault("the ranks' output", o.append(to, data))
	case peer == nil:
		j.diskFault("the job's output", j.streams.write(fd, data))
	default:
		peer.write(&Update{FD: fd, Data: data})
	}
}
