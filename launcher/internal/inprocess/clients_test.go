package inprocess

import (
	"testing"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/internal/control"
	"github.com/mpiyarn/mpiyarn/launcher/internal/environ"
	"github.com/mpiyarn/mpiyarn/launcher/internal/spec"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// alloc starts a job whose owner runs a command.
func alloc(t *testing.T) *job {
	j := newJob(t, 2, "")
	j.Order = nil
	j.start().until(func() bool { return j.env != nil })
	return j
}

func (j *job) attach(order *spec.Order) *client {
	conn, err := control.Dial(environ.Get(j.env, control.SocketVariable))
	if err != nil {
		j.t.Fatal(err)
	}
	j.t.Cleanup(func() { conn.Close() })
	return &client{Client: control.Order(conn, order), t: j.t}
}

func TestAStepIsInTheRecordWhenItsClientHearsOfItsEnd(t *testing.T) {
	j := alloc(t)
	j.attach(j.order(2, "echo $MPIYARN_RANK")).prints("0", "1")
	if steps := j.status().Steps; len(steps) != 1 || steps[0].State != record.Succeeded {
		t.Errorf("the record has %+v", steps)
	}
	j.Exited(4 << 8)
	j.exits(4, "the script exited with status 4")
}

func TestAnEmptyOrderFailsOnlyItsClient(t *testing.T) {
	j := alloc(t)
	j.attach(&spec.Order{}).exits(125, "the order has no steps")
	j.attach(&spec.Order{Steps: []spec.Step{{}}}).exits(125, "step 1 of the order has no program")
	j.attach(j.order(1, "echo fine")).prints("fine")
}

func TestADetachedJobWritesItsFileAndCanBeCancelled(t *testing.T) {
	j := newJob(t, 1, "echo began; exec sleep 999")
	j.Output = j.dir + "/%j.out"
	j.start().awaits("state running")
	for printed := false; !printed; time.Sleep(10 * time.Millisecond) {
		j.Records.FollowTail(j.Job.ID).Read(func(record.Output) { printed = true })
	}
	if err := j.Records.Cancel(j.Job.ID); err != nil {
		t.Fatal(err)
	}
	j.exits(143)
	j.hasFile("1.out", "began\nmpiyarn: error: cancelled with `mpiyarn cancel`\n")
}

func TestAJobWaitsForAnotherAndEndsIfThatIsMissing(t *testing.T) {
	j := newJob(t, 1, "true")
	j.After = []string{"77"}
	j.start().exits(143, "waiting for job 77", "no such job")
}
