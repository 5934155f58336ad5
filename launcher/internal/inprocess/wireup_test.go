package inprocess

import (
	"path/filepath"
	"testing"

	"github.com/mpiyarn/mpiyarn/mpi"
)

// pmi defines a function that makes one call, and keeps the reply.
const pmi = `pmi() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }; pmi init pmi_version=1; `

func directJob(t *testing.T, code string) *job {
	j := newJob(t, 3, pmi+code)
	j.step.MPI = mpi.MPICH
	j.step.Wireup = "direct"
	j.step.Interface = "lo"
	return j.start()
}

func TestDirectWireupSharesKeysAmongHosts(t *testing.T) {
	directJob(t, `pmi put key=k$PMI_RANK value=v$PMI_RANK; pmi barrier_in; pmi get key=k$(((PMI_RANK + 1) % PMI_SIZE))
		echo $PMI_RANK ${reply##*=}; pmi finalize`).prints("0 v1", "1 v2", "2 v0")
}

func TestDirectWireupSeesWhatRanksDoWrong(t *testing.T) {
	for name, c := range map[string]struct {
		code   string
		status int
		words  string
	}{
		"an abort":            {"pmi abort exitcode=7", 7, "rank 2 on host b called MPI_Abort with code 7"},
		"no finalize":         {"true", 1, "rank 2 on host b exited without calling MPI_Finalize"},
		"a call that we lack": {"pmi spawn", 125, `it called "spawn"`},
	} {
		t.Run(name, func(t *testing.T) {
			directJob(t, "((PMI_RANK == 2)) || exec sleep 999; "+c.code).exits(c.status, c.words)
		})
	}
}

func mpirunJob(t *testing.T, code string) *job {
	j := newJob(t, 3, code)
	j.step.MPI = mpi.OpenMPI
	j.step.Mpirun, _ = filepath.Abs("testdata/mpirun")
	j.step.Interface = "lo"
	return j
}

func TestRanksGetWhatMpirunGaveTheirPlaceholders(t *testing.T) {
	mpirunJob(t, `echo $MPIYARN_RANK $OMPI_COMM_WORLD_RANK`).start().prints("0 0", "1 1", "2 2").awaits("with Open MPI 4.1.4")
}

func TestARankThatFailsUnderMpirunIsNamed(t *testing.T) {
	mpirunJob(t, `((MPIYARN_RANK == 2)) || exec sleep 999; exit 3`).start().exits(3, "rank 2 on host b exited with status 3")
}

func TestMpirunsOwnWordsAreGiven(t *testing.T) {
	j := mpirunJob(t, "true")
	j.step.MpirunArgs = []string{"--nonsense"}
	j.start().exits(125, "mpirun on host a exited with status 1", "unknown option --nonsense")
}
