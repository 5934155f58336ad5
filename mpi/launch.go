package mpi

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mpiyarn/mpiyarn/hostfile"
)

// A World describes one launch to an MPI.
type World struct {
	Finding
	// Parts has a table for each program, in rank order.
	Parts []hostfile.Table
	// Args are the user's own arguments for mpirun.
	Args   []string
	Getenv func(string) string
	// Yield is set if ranks outnumber the cores.
	Yield bool
	// Plain is set if no host has a fabric or a GPU, so that looking for one is a waste.
	Plain bool
	// Subnets hold the hosts' addresses, and Head is the one of mpirun's host.
	Subnets             []string
	Head, HeadInterface string
}

// Hosts returns all the hosts with their ranks.
func (w World) Hosts() hostfile.Table {
	var slots []string
	for _, row := range slices.Concat(w.Parts...) {
		slots = append(slots, slices.Repeat([]string{row.Name}, row.Slots)...)
	}
	return hostfile.Group(slots)
}

// aliasPrefix starts the made-up names in mpirun's hostfile. Given real ones,
// mpirun would skip the stand-in on its own host, and Open MPI 4 would move that host first.
const aliasPrefix = "mpiyarn-host-"

var alias = regexp.MustCompile(aliasPrefix + `(\d+)`)

func (w World) aliased(t hostfile.Table) hostfile.Table {
	index := map[string]int{}
	for i, row := range w.Hosts() {
		index[row.Name] = i
	}
	t = slices.Clone(t)
	for i := range t {
		t[i].Name = aliasPrefix + strconv.Itoa(index[t[i].Name])
	}
	return t
}

// RealNames replaces the made-up names in mpirun's words.
func RealNames(words string, hosts hostfile.Table) string {
	return alias.ReplaceAllStringFunc(words, func(name string) string {
		if i, err := strconv.Atoi(name[len(aliasPrefix):]); err == nil && i < len(hosts) {
			return hosts[i].Name
		}
		return name
	})
}

// ParseRemote reads the arguments that mpirun gave to its ssh: the index in
// Hosts of the host, and the shell command that starts the daemon there.
func ParseRemote(args []string) (host int, command string, ok bool) {
	for i, arg := range args {
		if number, found := strings.CutPrefix(arg, aliasPrefix); found {
			host, err := strconv.Atoi(number)
			return host, strings.Join(args[i+1:], " "), err == nil && host >= 0
		}
	}
	return 0, "", false
}

// Hostfile returns mpirun's own copy of the hostfile.
func (w World) Hostfile() string {
	var runs hostfile.Table // in rank order, so a host may come up again for a later program
	for _, row := range w.aliased(slices.Concat(w.Parts...)) {
		if last := len(runs) - 1; last >= 0 && runs[last].Name == row.Name {
			runs[last].Slots += row.Slots
		} else {
			runs = append(runs, row)
		}
	}
	if w.Family != OpenMPI {
		return runs.Hydra()
	} else if len(w.Parts) == 1 {
		return runs.String()
	}
	var lines strings.Builder // for the sequential mapper, which takes a line for each rank
	for _, row := range runs {
		lines.WriteString(strings.Repeat(row.Name+"\n", row.Slots))
	}
	return lines.String()
}

// Command returns the command line that makes mpirun start a placeholder for
// each rank, reaching every host through the program at ssh.
func (w World) Command(hostfilePath, ssh string, placeholder []string) []string {
	argv := []string{w.Mpirun.Path}
	hosts := strconv.Itoa(len(w.Hosts()) + 1)
	param := func(flag string, pairs ...string) {
		for pair := range slices.Chunk(pairs, 2) {
			if !w.chose(pair[0]) || strings.HasPrefix(pair[0], "plm") {
				argv = append(argv, flag, pair[0], pair[1])
			}
		}
	}
	switch w.Mpirun.Family {
	case OpenMPI:
		hostfileFlag, mapper := "--hostfile", "slot"
		if len(w.Parts) > 1 { // --hostfile would be for the first program alone
			hostfileFlag, mapper = "--default-hostfile", "seq"
		}
		argv = append(argv, "--allow-run-as-root", hostfileFlag, hostfilePath, "--map-by", mapper+":OVERSUBSCRIBE", "--bind-to", "none", "--leave-session-attached", "--stdin", "none")
		flag, launcher, network := "--mca", "rsh", "oob_tcp_if_"
		if w.Mpirun.major() >= 5 {
			flag, launcher, network = "--prtemca", "ssh", "prte_if_"
		} else {
			param(flag, "odls_base_sigkill_timeout", "0") // it would only spare placeholders
		}
		plm := "plm_" + launcher
		param(flag, "plm", launcher, plm+"_agent", ssh, plm+"_no_tree_spawn", "1", plm+"_num_concurrent", hosts)
		onLoopback := strings.HasPrefix(w.Head, "127.") && w.Mpirun.major() >= 5 // which takes that only if there is nothing else
		if len(w.Subnets) > 0 && !onLoopback && !w.chose(network+"exclude", "oob_tcp_if_include", "oob_tcp_if_exclude") {
			param(flag, network+"include", strings.Join(w.Subnets, ","))
		}
	case Intel:
		argv = append(argv, "-bootstrap", "ssh", "-bootstrap-exec", ssh, "-machinefile", hostfilePath, "-branch-count", "0")
	default:
		argv = append(argv, "-launcher", "ssh", "-launcher-exec", ssh, "-f", hostfilePath)
	}
	if w.Family.SpeaksPMI() && w.Head != "" && !w.chose("-iface", "-localhost", "HYDRA_IFACE", "I_MPI_HYDRA_IFACE") {
		if argv = append(argv, "-localhost", w.Head); w.Mpirun.Family == Intel { // which would go on using its host's name
			argv = append(argv, "-iface", w.HeadInterface)
		}
	}
	argv = append(argv, w.Args...)
	for i, part := range w.Parts {
		if i > 0 {
			argv = append(argv, ":")
		}
		ranks := 0
		for _, row := range part {
			ranks += row.Slots
		}
		argv = append(append(argv, "-n", strconv.Itoa(ranks)), placeholder...)
	}
	return argv
}

// chose reports whether the user set any of these variables, parameters or flags.
func (w World) chose(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return w.Getenv(name) != "" || w.Getenv("OMPI_MCA_"+name) != "" || w.Getenv("PRTE_MCA_"+name) != "" ||
			slices.Contains(w.Args, name) || slices.Contains(w.Chosen, name)
	})
}

// Env returns the variables that tune the MPI on one host, for its ranks and
// for mpirun. None overrides a choice of the user's. Shm is a folder in memory
// that will be removed; nic and address are the host's on the job's network.
func (w World) Env(shm, nic, address string) (env []string) {
	set := func(name, value string, unless ...string) {
		if value != "" && !w.chose(append(unless, name, strings.TrimPrefix(name, "OMPI_MCA_"))...) {
			env = append(env, name+"="+value)
		}
	}
	switch w.Family {
	case OpenMPI:
		memory := map[int]string{4: "vader", 5: "sm"}[min(w.Mpirun.major(), 5)]
		for _, user := range []string{"btl_" + memory, "osc_sm", "osc_rdma"} {
			set("OMPI_MCA_"+user+"_backing_directory", shm)
		}
		set("OMPI_MCA_btl_tcp_if_include", strings.Join(w.Subnets, ","), "btl_tcp_if_exclude")
		if w.Yield {
			set("OMPI_MCA_mpi_yield_when_idle", "1")
		}
		if w.Plain && !w.chose("pml", "btl", "mtl", "osc", "UCX_TLS", "FI_PROVIDER") {
			set("OMPI_MCA_pml", "ob1")
			set("OMPI_MCA_btl", "self,tcp,"+memory)
		}
	case MPICH, Intel:
		set("FI_TCP_IFACE", nic)
		set("FI_SOCKETS_IFACE", nic)
		set("MPIR_CVAR_CH3_INTERFACE_HOSTNAME", address, "MPICH_INTERFACE_HOSTNAME")
		if w.Family == Intel {
			set("I_MPI_PIN", "0")
		}
		if w.Yield && w.Family == Intel {
			set("I_MPI_THREAD_YIELD", "2")
			set("I_MPI_SPIN_COUNT", "1")
		} else if w.Yield {
			set("MPIR_CVAR_POLLS_BEFORE_YIELD", "1")
			set("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
		}
		if w.Plain && !w.chose("FI_PROVIDER", "I_MPI_OFI_PROVIDER", "I_MPI_FABRICS", "MPIR_CVAR_CH4_NETMOD", "UCX_TLS", "UCX_NET_DEVICES") {
			set("UCX_NET_DEVICES", nic)
			set("FI_PROVIDER", "tcp")
			if w.Family == MPICH && w.Library.Fabric {
				set("MPIR_CVAR_CH4_NETMOD", "ofi")
			}
		}
	}
	return env
}

var (
	abortWords      = regexp.MustCompile(`(?s)MPI_ABORT was invoked on rank (\d+).*?(?:with errorcode|Errorcode:) (-?\d+)`)
	unfinishedWords = regexp.MustCompile(`(?s)process rank (\d+) with PID.{0,200}?exiting\s+(?:improperly|without\s+calling)`)
)

// Aborted finds a call of MPI_Abort in Open MPI's words, the only place where it shows.
func Aborted(words string) (rank, code int, ok bool) {
	m := abortWords.FindStringSubmatch(words)
	if m == nil {
		return 0, 0, false
	}
	rank, _ = strconv.Atoi(m[1])
	code, _ = strconv.Atoi(m[2])
	return rank, code, true
}

// Unfinished finds, in Open MPI's words, a rank that left without MPI_Finalize.
func Unfinished(words string) (rank int, ok bool) {
	m := unfinishedWords.FindStringSubmatch(words)
	if m == nil {
		return 0, false
	}
	rank, _ = strconv.Atoi(m[1])
	return rank, true
}
