package command

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/mpiyarn/mpiyarn/conf"
)

var update = flag.Bool("update", false, "add new names to testdata/promised.txt")

// A line of promised.txt is never removed, and adding one is a decision.
func TestCommandsAndFlagsAreAsReleased(t *testing.T) {
	var present []string
	for _, cmd := range commands() {
		present = append(present, "mpiyarn "+cmd.name)
	}
	for _, s := range conf.Settings(^conf.Scope(0)) {
		for _, name := range append(s.Aliases, s.Name) {
			present = append(present, "-"+name)
		}
	}
	text := read(t, "cmd/internal/command/testdata/promised.txt")
	promised := strings.Split(strings.TrimSpace(text), "\n")
	for _, name := range promised {
		if !slices.Contains(present, name) {
			t.Errorf("%s was promised, and is gone", name)
		}
	}
	if *update {
		all := slices.Compact(slices.Sorted(slices.Values(append(present, promised...))))
		err := os.WriteFile("testdata/promised.txt", []byte(strings.Join(all, "\n")+"\n"), 0o644)
		if err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, name := range present {
		if !slices.Contains(promised, name) {
			t.Errorf("%s would be promised for good; if that is meant, run with -update", name)
		}
	}
}
