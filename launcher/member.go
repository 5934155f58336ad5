package launcher

import (
	"context"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
)

// A member is a launch's share of one agent.
type member struct {
	launch  *launch
	agent   *agentLink
	host    *host
	ranks   []int
	replies chan *wire.Answer
	done    bool
}

func (m *member) send(message wire.Message) {
	message.Step = m.launch.id
	m.agent.link.Send(message)
}

// receive runs on the agent's goroutine.
func (m *member) receive(message wire.Message) {
	switch message.Kind {
	case wire.Output, wire.Want:
		m.launch.output.receive(m, message)
	case wire.Reply:
		select {
		case m.replies <- message.Answer:
		default:
		}
	default:
		m.launch.inbox.Put(event{from: m, message: message})
	}
}

// ask sends a question and waits for its answer.
func (m *member) ask(ctx context.Context, kind wire.Kind, q *wire.Inquiry) (*wire.Answer, error) {
	m.send(wire.Message{Kind: kind, Inquiry: q})
	limit := m.launch.job.spec.StartTimeout
	select {
	case answer := <-m.replies:
		return answer, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(limit):
		return nil, allocator.Errorf(allocator.ContainerLost, "host %s did not answer within %s", m.host.name, limit).
			Hintf("a file system may be hanging there; if it is only slow, raise --start-timeout")
	}
}

func (l *launch) broadcast(m wire.Message) {
	m.Step = l.id
	frame := wire.Encode(m) // once: a barrier's keys grow with the job
	for _, member := range l.members {
		member.agent.link.SendFrame(frame)
	}
}
