package main_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mpiyarn/mpiyarn/cmd/internal/lab"
)

// secondTestbed returns a function that runs scripts/testbed, from a folder under /tmp,
// for a testbed of the test's own.
func secondTestbed(t *testing.T, env ...string) func(args ...string) (string, error) {
	if lab.Bed == "" {
		lab.Missing(t, "root")
	}
	dir, err := os.MkdirTemp("/tmp", "clone")
	if err != nil {
		t.Fatal(err)
	}
	testbed := func(args ...string) (string, error) {
		cmd := exec.Command(filepath.Join(lab.Root, "scripts/testbed"), args...)
		cmd.Dir = dir
		cmd.Env = append(append(os.Environ(), env...), "MPIYARN_TESTBED="+lab.Bed+"-second")
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	t.Cleanup(func() {
		if out, err := testbed("down"); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
		os.RemoveAll(dir)
	})
	return testbed
}

func TestTestbedStartsFromAFolderThatItsHostsLack(t *testing.T) {
	testbed := secondTestbed(t)
	if out, err := testbed("up", "1"); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	out, err := testbed("root", "n1", "ip", "address", "show", "eth0")
	if err != nil || !strings.Contains(out, "10.77.0.1/24") {
		t.Errorf("n1 has no address: %v\n%s", err, out)
	}
}

func TestTestbedThatStartsOnlyInPartSaysSo(t *testing.T) {
	ip, err := exec.LookPath("ip")
	if err != nil {
		lab.Missing(t, "iproute2")
	}
	bin := t.TempDir()
	failsForN1 := "#!/bin/sh\n[ \"$3\" != to-n1 ] && exec " + ip + " \"$@\"\n"
	if err := os.WriteFile(filepath.Join(bin, "ip"), []byte(failsForN1), 0o755); err != nil {
		t.Fatal(err)
	}
	testbed := secondTestbed(t, "PATH="+bin+":"+os.Getenv("PATH"))
	out, err := testbed("up", "2")
	if err == nil || !strings.Contains(out, "the testbed started only in part") {
		t.Errorf("it ended with %v:\n%s", err, out)
	}
}
