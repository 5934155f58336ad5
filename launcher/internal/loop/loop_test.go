package loop

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// play runs a story on a loop with a fake clock for a minute, and checks what it said.
func play(t *testing.T, story func(l Loop, say func(string)), want ...string) {
	synctest.Test(t, func(t *testing.T) {
		l := New()
		began := l.Now()
		var said []string
		say := func(what string) { said = append(said, l.Now().Sub(began).String()+" "+what) }
		l.Post(func() { story(l, say) })
		l.After(time.Minute, l.Quit)
		l.Run()
		if !slices.Equal(said, want) {
			t.Errorf("it said %q, want %q", said, want)
		}
	})
}

func TestLoopGoesOnWhileTheBackgroundWaits(t *testing.T) {
	play(t, func(l Loop, say func(string)) {
		slow := func() string {
			time.Sleep(5 * time.Second)
			return "result"
		}
		Call(l, slow, say)
		l.After(time.Second, func() { say("timer") })
	}, "1s timer", "5s result")
}

func TestStoppedTimerDoesNotRunAlthoughItHasFired(t *testing.T) {
	play(t, func(l Loop, say func(string)) {
		stop := l.After(time.Second, func() { say("too late") })
		time.Sleep(2 * time.Second)
		stop()
		say("stopped")
	}, "2s stopped")
}

func TestAlarmRingsOnlyAtItsLastTime(t *testing.T) {
	play(t, func(l Loop, say func(string)) {
		moved := NewAlarm(l, func() { say("moved") })
		moved.SetIn(time.Second)
		moved.SetIn(3 * time.Second)
		off := NewAlarm(l, func() { say("off") })
		off.SetIn(time.Second)
		off.Set(time.Time{})
	}, "3s moved")
}

func TestLaneKeepsItsOrder(t *testing.T) {
	play(t, func(l Loop, say func(string)) {
		lane := NewLane(l.Go)
		for _, d := range []time.Duration{3 * time.Second, time.Second} {
			lane.Go(func() {
				time.Sleep(d)
				l.Post(func() { say("slept " + d.String()) })
			})
		}
	}, "3s slept 3s", "4s slept 1s")
}

func TestAwaitWaitsForTheLoop(t *testing.T) {
	play(t, func(l Loop, say func(string)) {
		Call(l, func() string {
			l.Await(func(resume func()) { l.After(2*time.Second, resume) })
			return "resumed"
		}, say)
	}, "2s resumed")
}
