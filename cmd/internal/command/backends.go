package command

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/allocator/local"
	"github.com/mpiyarn/mpiyarn/allocator/pool"
	"github.com/mpiyarn/mpiyarn/allocator/slurm"
	"github.com/mpiyarn/mpiyarn/allocator/yarn"
	"github.com/mpiyarn/mpiyarn/cmd/internal/setting"
	"github.com/mpiyarn/mpiyarn/conf"
)

// A backend is all that the commands know of one kind of cluster. No other code looks at its name.
type backend struct {
	name string
	// detect says how much speaks for it, if the user has named no backend.
	detect func(conf.Values) evidence
	open   func(cluster) (allocator.Backend, error)
	// arrive is how its agents reach their launcher.
	arrive func() (allocator.Arrival, error)
	// hasOwnSize reports whether a job may leave out -n, and take all slots.
	hasOwnSize func() bool
	// takesHosts is set if it is made of --hosts or --hostfile.
	takesHosts bool
	// isThisMachine is set if ranks see the same programs and folders as the command does.
	isThisMachine bool
	// credentials is what doctor says when all is well with them.
	credentials string
}

// Evidence is why a backend should be chosen.
type evidence struct {
	weight weight
	// what names the cluster, for a user who has to choose between two.
	what string
}

type weight int

// A cluster that is configured is never passed over for this machine.
const (
	absent weight = iota
	lastResort
	configured
	inside // one of its jobs
	named  // by the user
)

func always() bool { return true }
func never() bool  { return false }

var backends = []backend{{
	name:          "local",
	detect:        func(conf.Values) evidence { return evidence{weight: lastResort} },
	open:          func(cluster) (allocator.Backend, error) { return local.New(), nil },
	arrive:        local.Arrive,
	hasOwnSize:    never,
	isThisMachine: true,
	credentials:   "none are needed",
}, {
	name:        "pool",
	detect:      detectPool,
	open:        openPool,
	arrive:      pool.Arrive,
	hasOwnSize:  always,
	takesHosts:  true,
	credentials: "every host lets you in",
}, {
	name:        "slurm",
	detect:      detectSlurm,
	open:        openSlurm,
	arrive:      slurm.Arrive,
	hasOwnSize:  slurm.Inside,
	credentials: "the manager accepts you",
}, {
	name:        "yarn",
	detect:      detectYARN,
	open:        openYARN,
	arrive:      yarn.Arrive,
	hasOwnSize:  never,
	credentials: "the manager accepts you",
}}

// backendNamed returns nil if there is none.
func backendNamed(name string) *backend {
	if i := slices.IndexFunc(backends, func(b backend) bool { return b.name == name }); i >= 0 {
		return &backends[i]
	}
	return nil
}

func chooseBackend(v conf.Values) (*backend, error) {
	if b := backendNamed(setting.Backend.In(v)); b != nil {
		return b, nil
	}
	type candidate struct {
		*backend
		evidence
	}
	var all []candidate
	for i, b := range backends {
		all = append(all, candidate{&backends[i], b.detect(v)})
	}
	slices.SortStableFunc(all, func(a, b candidate) int { return cmp.Compare(b.weight, a.weight) })
	best, second := all[0], all[1]
	if best.weight == second.weight {
		return nil, usagef("both %s and %s are configured here", best.what, second.what).
			Hintf("choose with --backend %s or --backend %s, or set backend in a settings file", best.name, second.name)
	}
	return best.backend, nil
}

func detectPool(v conf.Values) evidence {
	if namesHosts(v) {
		return evidence{weight: named}
	}
	return evidence{}
}

func openPool(cl cluster) (allocator.Backend, error) {
	v := cl.Settings
	return pool.New(pool.Options{
		Hosts:        cl.Hosts,
		StateFile:    cmp.Or(setting.PoolState.In(v), filepath.Join(cl.StateDir, "pool.json")),
		LoginTimeout: setting.StartTimeout.In(v),
		Patience:     setting.ManagerTimeout.In(v),
		Survey:       cl.survey,
	}), nil
}

func detectSlurm(conf.Values) evidence {
	switch {
	case slurm.Inside():
		return evidence{weight: inside}
	case slurm.Configured():
		return evidence{configured, "Slurm"}
	}
	return evidence{}
}

func openSlurm(cl cluster) (allocator.Backend, error) {
	v := cl.Settings
	return slurm.New(slurm.Options{
		Args:    setting.SlurmArg.In(v),
		Address: setting.Address.In(v),
		Ports:   portsOf(v),
		Survey:  cl.survey,
	}), nil
}

func detectYARN(conf.Values) evidence {
	if dir := yarn.ConfDir(); dir != "" {
		return evidence{configured, fmt.Sprintf("Hadoop (%s)", dir)}
	}
	return evidence{}
}

func openYARN(cl cluster) (allocator.Backend, error) {
	v := cl.Settings
	return yarn.New(yarn.Options{
		ConfDir:   yarn.ConfDir(),
		Keytab:    setting.Keytab.In(v),
		Principal: setting.Principal.In(v),
		Address:   setting.Address.In(v),
		Ports:     portsOf(v),
		Patience:  setting.ManagerTimeout.In(v),
	})
}

func portsOf(v conf.Values) [2]int {
	low, high := setting.Ports.In(v)
	return [2]int{low, high}
}
