package launcher

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/launcher/internal/wire"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
)

var loopback = wire.Route{Interface: "lo", Address: "127.0.0.1", Subnet: "127.0.0.0/8"}

// chooseNetwork finds a network on which every host reaches the first. The MPIs
// would guess from names and addresses, which hosts often have in common.
func (l *launch) chooseNetwork() error {
	if l.world.Family == mpi.None && !l.step.Torch {
		return nil
	}
	key := l.step.Interface + " " + l.table.String()
	routes := []wire.Route{loopback}
	if known, ok := l.job.routes.Load(key); ok && !l.step.Torch {
		routes = known.([]wire.Route)
	} else if len(l.hosts) > 1 || l.step.Torch || l.step.Interface != "" {
		var err error
		if routes, err = l.probe(); err != nil {
			return err
		}
		l.job.routes.Store(key, routes)
		l.job.detail(l.task, "the hosts reach each other on %s (%s)", routes[0].Subnet, routes[0].Interface)
	}
	for i, h := range l.hosts {
		h.route = routes[i]
	}
	l.world.Networks, l.world.Head, l.world.HeadInterface = networksOf(routes), routes[0].Address, routes[0].Interface
	return nil
}

// networksOf prefers one word for all hosts, since Open MPI warns of each subnet that a host is not in.
func networksOf(routes []wire.Route) []string {
	subnets, interfaces := map[string]bool{}, map[string]bool{}
	for _, r := range routes {
		subnets[r.Subnet], interfaces[r.Interface] = true, true
	}
	if len(subnets) > 1 && len(interfaces) == 1 {
		return []string{routes[0].Interface}
	}
	return slices.Sorted(maps.Keys(subnets))
}

func (l *launch) probe() ([]wire.Route, error) {
	head := l.hosts[0]
	ask := func(h *host, kind wire.Kind, q wire.Inquiry) (*wire.Answer, error) {
		q.Interface = l.step.Interface
		a, err := h.members[0].ask(l.ctx, kind, &q)
		if err == nil && a.Error != nil {
			err = allocator.Errorf(record.Network, "on host %s, %s", h.name, a.Error.Reason).Hintf("%s", a.Error.Fix)
		}
		return a, err
	}
	beacon, err := ask(head, wire.Listen, wire.Inquiry{})
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(l.hosts, func(h *host) bool { return h.members[0].agent.hello.Machine != head.members[0].agent.hello.Machine }) {
		beacon.Routes = slices.DeleteFunc(beacon.Routes, func(r wire.Route) bool { return strings.HasPrefix(r.Address, "127.") })
	}
	q := wire.Inquiry{Word: beacon.Word}
	var addresses []string
	for _, r := range beacon.Routes {
		q.Addresses, addresses = append(q.Addresses, r.To), append(addresses, r.Address)
	}
	answers, err := gather(l.hosts[1:], func(h *host) (*wire.Answer, error) { return ask(h, wire.Probe, q) })
	if err != nil {
		return nil, err
	}
	var cutOff []string
	for _, first := range beacon.Routes {
		routes, missing := []wire.Route{first}, []string{}
		for i, a := range answers {
			if n := slices.IndexFunc(a.Routes, func(r wire.Route) bool { return r.To == first.To }); n >= 0 {
				routes = append(routes, a.Routes[n])
			} else {
				missing = append(missing, l.hosts[i+1].name)
			}
		}
		if len(missing) == 0 {
			l.torch = []string{"MASTER_ADDR=" + first.Address, "MASTER_PORT=" + strconv.Itoa(beacon.Port)}
			return routes, nil
		}
		if cutOff == nil || len(missing) < len(cutOff) {
			cutOff = missing
		}
	}
	return nil, allocator.Errorf(record.Network, "%s cannot connect to host %s, where rank 0 and mpirun run, at %s",
		someHosts(cutOff), head.name, cmp.Or(strings.Join(addresses, " or "), "any IPv4 address")).
		Hintf("MPI needs TCP between all hosts, on any port; look for a firewall, or choose hosts on one network")
}

// someHosts names the first few hosts, and counts the rest.
func someHosts(names []string) string {
	switch {
	case len(names) == 0:
		return "the other hosts"
	case len(names) == 1:
		return "host " + names[0]
	case len(names) > 5:
		return fmt.Sprintf("hosts %s and %d more", strings.Join(names[:4], ", "), len(names)-4)
	}
	return "hosts " + strings.Join(names, ", ")
}
