package spec

import (
	"strings"
	"testing"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

func TestSenselessJobsAreRefused(t *testing.T) {
	program := func(least, most int) Program {
		return Program{Argv: []string{"true"}, Shape: allocator.Shape{Min: least, Max: most}}
	}
	programs := func(all ...Program) func(*Spec) {
		return func(s *Spec) { s.Order.Steps[0].Programs = all }
	}
	for _, c := range []struct {
		name  string
		spoil func(*Spec)
		want  string
	}{
		{"a sound job", func(*Spec) {}, ""},
		{"all slots", programs(program(0, 0)), ""},
		{"a range", programs(program(1, 4)), ""},
		{"no shape", func(s *Spec) { s.Request.Shapes = nil }, "no shape"},
		{"no heartbeat", func(s *Spec) { s.Heartbeat = 0 }, "needs a Heartbeat"},
		{"a script with no file", func(s *Spec) { s.Order, s.Script = nil, &Script{} }, "needs an Output"},
		{"an empty order", func(s *Spec) { s.Order = &Order{} }, "no steps"},
		{"no program", programs(), "step 1 of the order has no program"},
		{"no command", programs(Program{}), "no command"},
		{"no ranks at least", programs(program(0, 2)), "0 to 2 ranks"},
		{"a range backwards", programs(program(3, 2)), "3 to 2 ranks"},
		{"a range among programs", programs(program(1, 2), program(1, 1)), "several programs"},
		{"a negative cap", func(s *Spec) { s.Order.Steps[0].MaxRanksPerHost = -1 }, "negative"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := &Spec{
				Request:   allocator.Request{Shapes: []allocator.Shape{{Min: 1, Max: 1}}},
				Heartbeat: time.Minute, StartTimeout: time.Minute,
				Order: &Order{Steps: []Step{{Programs: []Program{program(1, 1)}}}},
			}
			c.spoil(s)
			err := Check(s)
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestExpandKeepsANameInOneFolder(t *testing.T) {
	got := Expand("100%%/%x.%j.%s.%r", record.Job{ID: "7", Name: "a/%j"}, 2, 3)
	if want := "100%/a_%j.7.2.3"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
