// Package environ decides which variables reach the ranks.
package environ

import (
	"path"
	"slices"
	"strings"
)

// local variables describe the host, the session or another launcher's task. They never travel.
var local = strings.Fields(`_ HOSTNAME HOST OLDPWD SHLVL SSH_CLIENT SSH_CONNECTION SSH_TTY SSH_AUTH_SOCK SSH_AGENT_PID
	XDG_RUNTIME_DIR XDG_SESSION_* DBUS_SESSION_BUS_ADDRESS KRB5CCNAME TMUX TMUX_PANE STY
	SLURM_* SLURMD_* SRUN_* PBS_* LSB_* LSF_* PE_HOSTFILE SGE_ROOT FLUX_* CONTAINER_ID NM_* LOCAL_DIRS LOG_DIRS HADOOP_TOKEN_FILE_LOCATION
	PMI_* PMIX_NAMESPACE PMIX_RANK PMIX_SERVER_* PMIX_DSTORE_* PMIX_GDS_MODULE PMIX_HOSTNAME PMIX_SYSTEM_TMPDIR OMPI_COMM_WORLD_*
	MPI_LOCALRANKID MPI_LOCALNRANKS MV2_COMM_WORLD_* I_MPI_PMI I_MPI_PMI_LIBRARY MPIYARN_JOB_SOCKET MPIYARN_JOB_FLAGS MPIYARN_LINE`)

// ofBatch variables travel although local matches them: Slurm gives them to a job's script, and not to our step.
var ofBatch = strings.Fields(`SLURM_ARRAY_* SLURM_JOB_NAME SLURM_SUBMIT_DIR`)

// devices variables are set by Slurm for each host, so within its jobs they do not travel.
var devices = strings.Fields(`CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES ZE_AFFINITY_MASK GPU_DEVICE_ORDINAL`)

// needed variables travel also to another account.
var needed = strings.Fields(`*PATH LD_PRELOAD LANG LANGUAGE LC_* TZ TERM NO_COLOR
	OMPI_* OPAL_* PRTE_* PMIX_MCA_* MPICH_* MPIR_CVAR_* HYDRA_* I_MPI_* MV2_* HWLOC_*
	OMP_* GOMP_* KMP_* MKL_* OPENBLAS_* UCX_* UCC_* FI_* PSM2_* PSM3_* NCCL_* GLOO_*
	PYTHON* VIRTUAL_ENV CONDA_PREFIX`)

// secret names are withheld even where needed would match them.
var secret = strings.Fields(`*TOKEN* *SECRET* *PASSWORD* *PASSWD* *CREDENTIAL* *_KEY *_KEY_*`)

// inherited variables are the host's own values of those in local, which ranks get from their agent.
var inherited = strings.Fields(`HOSTNAME CONTAINER_ID NM_HOST LOCAL_DIRS LOG_DIRS
	SLURM_JOB_ID SLURM_JOB_NAME SLURM_JOB_NODELIST SLURM_JOB_PARTITION SLURM_CLUSTER_NAME SLURM_CONF SLURM_SUBMIT_DIR SLURM_ARRAY_* SLURMD_NODENAME`)

// defaulted variables come from the agent unless the user's travel.
var defaulted = append(strings.Fields(`USER LOGNAME PATH`), devices...)

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if !strings.ContainsAny(pattern, `*?[\`) {
			return pattern == name
		}
		ok, _ := path.Match(pattern, name)
		return ok
	})
}

func nameOf(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name
}

// Get returns a variable's last value.
func Get(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if len(entry) > len(name) && entry[len(name)] == '=' && strings.HasPrefix(entry, name) {
			return entry[len(name)+1:]
		}
	}
	return ""
}

// Merge joins environments, keeping the last value of each name.
func Merge(envs ...[]string) []string {
	var merged []string
	index := map[string]int{}
	for _, env := range envs {
		for _, entry := range env {
			if i, ok := index[nameOf(entry)]; ok {
				merged[i] = entry
			} else {
				index[nameOf(entry)], merged = len(merged), append(merged, entry)
			}
		}
	}
	return merged
}

// Select returns the part of the user's environment that travels, with the
// entries of --env applied, and the names that another account may not see.
func Select(env, asked []string, sameAccount bool) (sent, withheld []string) {
	var patterns, set []string
	for _, entry := range asked {
		if strings.Contains(entry, "=") {
			set = append(set, entry)
		} else {
			patterns = append(patterns, entry)
		}
	}
	inSlurm := Get(env, "SLURM_JOB_ID") != ""
	for _, entry := range env {
		switch name := nameOf(entry); {
		case matches(patterns, name):
			sent = append(sent, entry)
		case matches(local, name) && !matches(ofBatch, name), inSlurm && matches(devices, name):
		case sameAccount || matches(needed, name) && !matches(secret, name):
			sent = append(sent, entry)
		default:
			withheld = append(withheld, name)
		}
	}
	slices.Sort(withheld)
	return Merge(sent, set), withheld
}

// OfHost returns the part of an agent's own environment that ranks start from.
func OfHost(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		return !matches(inherited, nameOf(entry)) && !matches(defaulted, nameOf(entry))
	})
}

// WithoutManager hides the manager from mpirun, which would ask it for hosts and daemons.
func WithoutManager(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return matches(inherited, nameOf(entry)) })
}

// mpiOwn variables are mpirun's to change, even if the user set them.
var mpiOwn = strings.Fields(`OMPI_* PMI* PRTE_* HYDRA_* I_MPI_* MPI_*`)

// Added returns what mpirun added to the environment that it was given, leaving
// out what only its shells set and what the user has a value for.
func Added(got, given []string) (added []string) {
	was := map[string]string{}
	for _, entry := range given {
		was[nameOf(entry)] = entry
	}
	for _, entry := range got {
		name := nameOf(entry)
		if old, had := was[name]; old != entry && (!had || matches(mpiOwn, name)) && !slices.Contains(shellOwn, name) {
			added = append(added, entry)
		}
	}
	return added
}

var shellOwn = strings.Fields(`_ PWD OLDPWD SHLVL HOME TMPDIR DYLD_LIBRARY_PATH PMI_FD`)
