package inprocess

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/mpiyarn/mpiyarn/launcher/internal/spec"
)

// private makes the job's folder one that the hosts cannot see.
func (j *job) private() *job {
	j.step.Dir = "/nonexistent"
	return j
}

func TestWhatIsSentArrivesAndResultsComeBack(t *testing.T) {
	j := newJob(t, 2, `cat data/in kit/tool >out; head -c 2M /dev/zero >too-big`).private()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	_ = w.WriteHeader(&tar.Header{Name: "tool", Mode: 0o644, Size: 1})
	_, _ = w.Write([]byte("2"))
	_ = w.Close()
	j.step.Send = []spec.Cargo{
		{Source: filepath.Dir(j.write("data/in", "1")), Name: "data"},
		{Source: j.write("kit.tar", archive.String()), Name: "kit", Archive: true},
	}
	j.start().exits(0, "running in a private folder on hosts a, b", "brought back 2 files", "left 1 file of 2 MiB on host b")
	j.hasFile("mpiyarn-1.files/b/out", "12")
}

func TestAProgramThatTheHostsLackIsSent(t *testing.T) {
	j := newJob(t, 1, "").private()
	program := j.write("app", "#!/bin/sh\necho sent $LD_LIBRARY_PATH\n")
	_ = os.Chmod(program, 0o755)
	j.step.Programs[0].Argv = []string{"./app"}
	j.step.Programs[0].Path = program
	j.step.SendLibraries = true
	j.start().exits(0, "^sent /.*/"+spec.LibraryFolder+"$")
}

func TestAFolderThatCanBeReadIsLinked(t *testing.T) {
	j := newJob(t, 1, "cat sent unsent")
	j.write("unsent", "b\n")
	j.step.Send = []spec.Cargo{{Source: j.write("elsewhere/sent", "a\n"), Name: "sent"}}
	j.start().prints("a", "b")
}

func TestASendThatHangsDoesNotHoldUpACancellation(t *testing.T) {
	j := newJob(t, 1, "true").private()
	fifo := filepath.Join(j.dir, "f.tar")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	j.step.Send = []spec.Cargo{{Source: fifo, Name: "f", Archive: true}}
	j.start().awaits("running in a private folder").Signal(syscall.SIGTERM)
	j.exits(143)
}

func datasetJob(t *testing.T) *job {
	j := newJob(t, 2, "tr a-z A-Z <{IN} >{OUT}")
	j.cluster.store.files = map[string]string{"mem:///in/1": "one", "mem:///in/2": "two", "mem:///in/_SUCCESS": "marker"}
	j.step.Inputs = []spec.Dataset{{Name: "IN", URL: "mem:///in"}}
	j.step.Outputs = []spec.Dataset{{Name: "OUT", URL: "mem:///out"}}
	return j
}

func TestInputsAreDealtAndOutputsUploaded(t *testing.T) {
	j := datasetJob(t)
	j.start().exits(0)
	files := j.cluster.store.files
	if _, whole := files["mem:///out/_SUCCESS"]; !whole || files["mem:///out/a"] != "ONE" || files["mem:///out/b"] != "TWO" {
		t.Errorf("the store has %q", files)
	}
}

func TestAnOutputThatCannotBeUploadedComesBack(t *testing.T) {
	j := datasetJob(t)
	j.cluster.store.readOnly = true
	j.start().exits(125, "the upload to mem:///out failed")
	j.hasFile("mpiyarn-1.files/a/OUT", "ONE")
}

func TestAMissingInputIsRefusedBeforeAnythingIsAcquired(t *testing.T) {
	j := datasetJob(t)
	j.step.Inputs[0].URL = "mem:///gone"
	j.start().exits(125, "the input mem:///gone does not exist")
	if j.cluster.granted > 0 {
		t.Error("it had containers")
	}
}
