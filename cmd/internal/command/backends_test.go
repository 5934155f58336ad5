package command

import (
	"slices"
	"strings"
	"testing"

	"github.com/mpiyarn/mpiyarn/cmd/internal/setting"
	"github.com/mpiyarn/mpiyarn/conf"
)

func TestTheSettingOffersEveryBackend(t *testing.T) {
	choices := "auto"
	for _, b := range backends {
		choices += "|" + b.name
	}
	for _, s := range conf.Settings(conf.Cluster) {
		if s.Name == string(setting.Backend) && s.Arg != choices {
			t.Errorf("--backend takes %s, and the table has %s", s.Arg, choices)
		}
	}
}

func TestChooseBackend(t *testing.T) {
	found := func(w weight, what string) func(conf.Values) evidence {
		return func(conf.Values) evidence { return evidence{w, what} }
	}
	for name, c := range map[string]struct {
		slurm, yarn weight
		flags       string
		want        string
	}{
		"nothing is set up":              {absent, absent, "", "local"},
		"one cluster is configured":      {absent, configured, "", "yarn"},
		"two are":                        {configured, configured, "", "both Slurm and Hadoop are configured here"},
		"inside a job of one of the two": {inside, configured, "", "slurm"},
		"hosts are named":                {inside, configured, "--hosts a", "pool"},
		"a backend is named":             {configured, configured, "--backend local", "local"},
	} {
		t.Run(name, func(t *testing.T) {
			real := slices.Clone(backends)
			defer copy(backends, real)
			backendNamed("slurm").detect = found(c.slurm, "Slurm")
			backendNamed("yarn").detect = found(c.yarn, "Hadoop")
			v, _, _ := conf.ParseFlags(strings.Fields(c.flags), conf.Cluster, "flag")
			got := ""
			if b, err := chooseBackend(v); err != nil {
				got = err.Error()
			} else {
				got = b.name
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
