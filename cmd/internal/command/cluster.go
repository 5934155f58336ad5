package command

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/mpiyarn/mpiyarn/allocator"
	"github.com/mpiyarn/mpiyarn/allocator/local"
	"github.com/mpiyarn/mpiyarn/allocator/pool"
	"github.com/mpiyarn/mpiyarn/allocator/slurm"
	"github.com/mpiyarn/mpiyarn/allocator/yarn"
	"github.com/mpiyarn/mpiyarn/allocator/yarn/hdfs"
	"github.com/mpiyarn/mpiyarn/hostfile"
	"github.com/mpiyarn/mpiyarn/launcher"
)

var arrivals = map[string]func() (allocator.Arrival, error){"local": local.Arrive, "pool": pool.Arrive, "slurm": slurm.Arrive, "yarn": yarn.Arrive}

// A cluster is the chosen backend with its options. It travels to the launcher as JSON.
type cluster struct {
	Name  string
	Pool  pool.Options
	Slurm slurm.Options
	YARN  yarn.Options
}

func (c *call) hostList() ([]hostfile.Host, error) {
	v := c.values
	switch {
	case v.Has("hosts") && v.Has("hostfile"):
		return nil, usagef("both --hosts and --hostfile are given").Hintf("keep one of them")
	case v.Has("hosts"):
		hosts, err := hostfile.ParseList(v.Text("hosts"))
		if err != nil {
			return nil, fmt.Errorf("--hosts: %w", err)
		}
		return hosts, nil
	case v.Has("hostfile"):
		f, err := os.Open(v.Text("hostfile"))
		if err != nil {
			return nil, fmt.Errorf("--hostfile: %w", err)
		}
		defer f.Close()
		return hostfile.Parse(f, f.Name())
	}
	return nil, nil
}

// cluster chooses the backend. One that is configured is never passed over for this machine.
func (c *call) cluster() (cl cluster, err error) {
	v := c.values
	records, err := c.records()
	if err != nil {
		return cl, err
	}
	var ports [2]int
	ports[0], ports[1] = v.Range("ports")
	cl = cluster{
		Name:  v.Text("backend"),
		Pool:  pool.Options{StateFile: cmp.Or(v.Text("pool-state"), filepath.Join(records.Dir, "pool.json")), LoginTimeout: v.Duration("start-timeout")},
		Slurm: slurm.Options{Args: v.List("slurm-arg"), Address: v.Text("address"), Ports: ports},
		YARN: yarn.Options{
			ConfDir: yarn.ConfDir(), Keytab: v.Text("keytab"), Principal: v.Text("principal"), Address: v.Text("address"), Ports: ports, Patience: v.Duration("manager-timeout"),
		},
	}
	hasHosts := v.Has("hosts") || v.Has("hostfile")
	switch {
	case cl.Name != "auto":
	case hasHosts:
		cl.Name = "pool"
	case slurm.Inside():
		cl.Name = "slurm"
	case cl.YARN.ConfDir != "" && slurm.Configured():
		return cl, usagef("both Slurm and Hadoop (%s) are configured here", cl.YARN.ConfDir).Hintf("choose with --backend slurm or --backend yarn, or set backend in a settings file")
	case cl.YARN.ConfDir != "":
		cl.Name = "yarn"
	case slurm.Configured():
		cl.Name = "slurm"
	default:
		cl.Name = "local"
	}
	switch {
	case cl.Name == "pool" && !hasHosts:
		err = usagef("the pool backend has no hosts").Hintf("name them with --hosts or --hostfile")
	case cl.Name == "pool":
		cl.Pool.Hosts, err = c.hostList()
	case c.flags.Has("hosts") || c.flags.Has("hostfile"):
		err = usagef("--hosts and --hostfile name SSH hosts, and the backend is %s (from %s)", cl.Name, v["backend"].Source).
			Hintf("give --backend pool, or choose among that cluster's hosts with --require")
	}
	return cl, err
}

func (cl cluster) backend() (allocator.Backend, error) {
	switch cl.Name {
	case "pool":
		return pool.New(cl.Pool), nil
	case "slurm":
		return slurm.New(cl.Slurm), nil
	case "yarn":
		return yarn.New(cl.YARN)
	}
	return local.New(), nil
}

func openCluster(config []byte) (allocator.Backend, func() (launcher.Store, error), error) {
	var cl cluster
	if err := json.Unmarshal(config, &cl); err != nil {
		return nil, nil, err
	}
	backend, err := cl.backend()
	return backend, func() (launcher.Store, error) { return hdfs.New(cl.YARN.ConfDir, cl.YARN.Keytab, cl.YARN.Principal) }, err
}

func storeFromTicket(ticket []byte) (launcher.Store, error) { return hdfs.WithTicket(ticket) }
