package fleet

import (
	"fmt"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
)

// A Listener hears what an agent says about one attempt.
type Listener interface {
	Hear(wire.Message)
	// AgentTerminating says that the manager has told the agent to go.
	AgentTerminating()
	// AgentLost says that it has gone. No call will be answered.
	AgentLost()
}

// A Member is an agent in its part in one attempt.
type Member struct {
	*Agent
	host     string
	attempt  int
	listener Listener
	calls    map[int]call // those that have no answer yet, by id
}

type call struct {
	answer    func(wire.Message)
	stopTimer func()
}

// Join makes the agent, which is on that host, part of an attempt until Leave.
func (a *Agent) Join(attempt int, host string, listener Listener) *Member {
	m := &Member{Agent: a, host: host, attempt: attempt, listener: listener, calls: map[int]call{}}
	a.members[attempt] = m
	if a.lost {
		a.fleet.loop.Post(listener.AgentLost)
	}
	return m
}

// Leave drops all that the agent may yet say about the attempt.
func (m *Member) Leave() {
	for _, c := range m.calls {
		c.stopTimer()
	}
	m.calls = nil
	delete(m.members, m.attempt)
}

// Send sends a message. Like all sending, it never waits.
func (m *Member) Send(message wire.Message) { Broadcast([]*Member{m}, message) }

// Widen prepares the link for messages of that size.
func (m *Member) Widen(size int) { m.link.Widen(size) }

// Broadcast sends a message to members of one attempt. It is encoded only once.
func Broadcast(members []*Member, message wire.Message) {
	if len(members) == 0 {
		return
	}
	frame := wire.Encode(wire.Envelope{Attempt: members[0].attempt, Message: message})
	for _, m := range members {
		m.link.Send(frame)
	}
}

// Call sends a call whose reply may take any time.
func Call[Reply any](m *Member, message wire.Message, done func(*Reply)) {
	m.call(message, replyAs(done), func() {})
}

// Ask sends a call, and gives up on its reply when the fleet's patience ends.
func Ask[Reply any](m *Member, question wire.Message, done func(*Reply, error)) {
	id := m.lastCall + 1
	patience := m.fleet.patience
	stopTimer := m.fleet.loop.After(patience, func() {
		delete(m.calls, id)
		done(nil, allocator.Errorf(allocator.ContainerLost, "host %s did not answer within %s", m.host, patience).
			Hintf("a file system may be hanging there; if it is only slow, raise --start-timeout"))
	})
	m.call(question, replyAs(func(reply *Reply) { done(reply, nil) }), stopTimer)
}

// replyAs checks a reply's type. The agent is the same build as we are, so another is a bug.
func replyAs[Reply any](done func(*Reply)) func(wire.Message) {
	return func(message wire.Message) {
		reply, ok := message.(*Reply)
		if !ok {
			panic(fmt.Sprintf("fleet: an agent answered with a %T, not a %T", message, reply))
		}
		done(reply)
	}
}

func (m *Member) call(message wire.Message, answer func(wire.Message), stopTimer func()) {
	m.lastCall++
	m.calls[m.lastCall] = call{answer, stopTimer}
	m.link.Send(wire.Encode(wire.Envelope{Attempt: m.attempt, Call: m.lastCall, Message: message}))
}

func (m *Member) deliver(e wire.Envelope) {
	if e.Call == 0 {
		m.listener.Hear(e.Message)
		return
	}
	if c, isAwaited := m.calls[e.Call]; isAwaited {
		delete(m.calls, e.Call)
		c.stopTimer()
		c.answer(e.Message)
	}
}
