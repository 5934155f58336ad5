package main_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mpiyarn/mpiyarn/cmd/internal/lab"
	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// sshFiles writes files in the user's ~/.ssh for one test. It checks that mpiyarn leaves them as they are.
func sshFiles(t *testing.T, files map[string]string) {
	for name, text := range files {
		path := filepath.Join(lab.Bed, "home/.ssh", name)
		before, missing := os.ReadFile(path)
		_ = os.MkdirAll(filepath.Dir(path), 0o755)
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			now, _ := os.ReadFile(path)
			equal(t, "~/.ssh/"+name, string(now), text)
			if _ = os.WriteFile(path, before, 0o644); missing != nil {
				_ = os.Remove(path)
			}
		})
	}
}

// extraSSHD starts one more sshd on a node, on port 2222.
func extraSSHD(u *lab.User, host string, options ...string) {
	args := []string{"root", host, "timeout", "300", "/usr/sbin/sshd", "-D", "-f", lab.Bed + "/etc/sshd_config", "-p", "2222", "-o", "PidFile=" + u.Dir + "/sshd.pid"}
	cmd := u.Command()
	cmd.Args = append(append(cmd.Args[:1], args...), options...)
	u.Launch(cmd)
	u.T.Cleanup(func() { lab.On(u.T, host, "kill $(cat "+u.Dir+"/sshd.pid)") })
	u.Shell("until [ -s sshd.pid ]; do sleep 0.05; done").Exits(0)
}

func hostKey() string {
	key, _ := os.ReadFile(lab.Bed + "/etc/host_key.pub")
	return string(key)
}

func TestHostfiles(t *testing.T) {
	u := lab.NewUser(t, "pool").With("MPIYARN_HOSTS=")
	sshFiles(t, map[string]string{"config": "Host c_1-x\nHostName n3\nHost w.one.test\nHostName n1\nHost w.two.test\nHostName n2\n"})
	u.Case("as Windows saves it", func(u *lab.User) {
		u.Write("h", "\xEF\xBB\xBF# pool\r\nn1 slots=2\r\n\r\nn2 slots=2")
		u.Run("run", "-n", "4", "--hostfile", "h", "hostname").Prints("n1", "n1", "n2", "n2")
		equal(u.T, "our hostfile", u.Run("run", "-n", "1", "--hostfile", "h", "sh", "-c", "cat $MPIYARN_HOSTFILE").Out(), "n1 slots=1\n")
	})
	u.Case("both spellings, and a name that mpirun would refuse", func(u *lab.User) {
		u.Write("h", "n1:2\nn2 slots=2\nc_1-x:1\n")
		for _, mpi := range []string{"openmpi4", "mpich5"} {
			u, probe := u.Probe(mpi)
			u.Run("run", "--hostfile", "h", "--wireup", "mpirun", probe).Prints("size=5 sum=10 hosts=3")
		}
	})
	u.Case("names with the same first label", func(u *lab.User) {
		_, probe := u.Probe("openmpi4")
		u.Write("h", "w.one.test slots=2\nw.two.test slots=2\n")
		u.Run("run", "-n", "4", "--hostfile", "h", probe).Prints("size=4 sum=6 hosts=2")
	})
	u.Case("a login name", func(u *lab.User) {
		u.Write("h", "yarn@n1 slots=2\n")
		u.Run("run", "--hostfile", "h", "--mpi=none", "id", "-un").Prints("yarn", "yarn")
	})
	u.Case("a bad line is named", func(u *lab.User) {
		u.Write("h", "yarn@n1 slots=2\nyarn@n2@n3\n")
		u.Run("run", "--hostfile", "h", "true").Exits(125, `h:2: "yarn@n2@n3"`)
	})
	u.Case("a bare name has a slot for each core", func(u *lab.User) {
		u.Run("run", "--hosts", "n1", "--dry-run", "true").Exits(0, "^n1 slots="+u.Shell("nproc").Lines()[0]+"$")
	})
}

// usesSystemSSH reports whether the login was made by the system's ssh.
func usesSystemSSH(u *lab.User, host string) bool {
	r := u.Start("run", "--hosts", host+":1", "--mpi=none", "sh", "-c", "echo on $(hostname); exec sleep 99").
		Awaits(1, "^on n2$")
	defer func() { r.Signal(syscall.SIGTERM).Exits(143) }()
	return strings.Contains(fmt.Sprint(u.Own()), ": ssh -T")
}

func TestLogins(t *testing.T) {
	u := lab.NewUser(t, "pool")
	u.Shell("for kind in rsa ecdsa ed25519; do ssh-keygen -q -N '' -t $kind -f $kind; done").Exits(0)
	lab.On(t, "login", "chown root "+u.Dir+"/rsa "+u.Dir+"/ecdsa")
	extraSSHD(u, "n2", "-h", u.Dir+"/ecdsa", "-h", u.Dir+"/rsa", "-h", lab.Bed+"/etc/host_key")
	sshFiles(t, map[string]string{
		"config": "Include conf.d/*.conf\nHost behind\nHostName n2\nProxyJump j\nHost j\nHostName n2\nPort 2222\nHost stranger\nHostName n4\n" +
			"Host commanded\nHostName n2\nProxyJump j\nRemoteCommand false\nHost narrow\nHostName n2\nPubkeyAcceptedAlgorithms rsa-sha2-512\n",
		"conf.d/a.conf": "Host a\nHostName n2\nPort 2222\nMatch final all\nUser lab\n",
		"known_hosts":   "n2,[n2]:2222 " + hostKey() + "n3 " + u.Read("ed25519.pub"),
	})
	u.Case("a port and an included file need no ssh", func(u *lab.User) {
		equal(u.T, "whether a plain login takes ssh", usesSystemSSH(u, "a"), false)
	})
	u.Case("a jump host takes ssh", func(u *lab.User) {
		equal(u.T, "whether a jump takes ssh", usesSystemSSH(u, "behind"), true)
	})
	u.Case("a RemoteCommand is set aside", func(u *lab.User) {
		equal(u.T, "whether a RemoteCommand takes ssh", usesSystemSSH(u, "commanded"), true)
	})
	u.Case("a limit on algorithms is obeyed", func(u *lab.User) {
		u.Run("run", "--hosts", "narrow:1", "true").Exits(125, "Permission denied")
	})
	u.Case("a changed host key is refused", func(u *lab.User) {
		u.Run("run", "--hosts", "n3:1", "true").Exits(125, "host n3: its host key has changed")
	})
	u.Case("an unknown one too", func(u *lab.User) {
		u.Run("run", "--hosts", "stranger:1", "true").
			Exits(125, "its host key is not known", "hint: run `ssh stranger` once")
	})
	u.Case("a refused login has a hint", func(u *lab.User) {
		u.Run("run", "--hosts", "daemon@n2:1", "true").Exits(125, "Permission denied", "ssh-copy-id daemon@n2")
	})
}

// Open MPI words its daemon's command for the user's login shell, and sshd runs ours through it.
func TestLoginShells(t *testing.T) {
	u := lab.NewUser(t, "pool").With("MPIYARN_HOSTS=n1:1,n2:1")
	accounts := lab.Bed + "/etc/passwd" // it is mounted in each host, so it is written in place
	before, _ := os.ReadFile(accounts)
	defer os.WriteFile(accounts, before, 0o644) //nolint:errcheck // later tests would show it
	u.Write(".profile", "exit 9\n")
	for _, shell := range []string{"/bin/tcsh", "/usr/bin/fish", "/bin/sh"} {
		if err := os.WriteFile(accounts, bytes.ReplaceAll(before, []byte("/home:/bin/bash"), []byte("/home:"+shell)), 0o644); err != nil {
			t.Fatal(err)
		}
		for _, mpi := range []string{"openmpi4", "openmpi5"} {
			u.Case(filepath.Base(shell)+" with "+mpi, func(u *lab.User) {
				u, probe := u.Probe(mpi)
				equal(u.T, "what was said with "+shell, u.Run("run", "--progress=none", probe).Prints("size=2 sum=1 hosts=2").Err(), "")
			})
		}
	}
}

func TestSilentHost(t *testing.T) {
	u := lab.NewUser(t, "pool").With("MPIYARN_START_TIMEOUT=3s", "MPIYARN_MPI=none")
	extraSSHD(u, "n1")
	lab.On(t, "n1", "kill -STOP $(cat "+u.Dir+"/sshd.pid)")
	defer lab.On(t, "n1", "kill -CONT $(cat "+u.Dir+"/sshd.pid)")
	sshFiles(t, map[string]string{"config": "Host mute\nHostName n1\nPort 2222\n"})
	u.Case("another host takes its place", func(u *lab.User) {
		u.Run("run", "--hosts", "mute:2,n2:2", "-n", "2", "hostname").
			Prints("n2", "n2").Exits(0, "mute: .*did not answer within 3s")
	})
	u.Case("the next job skips it", func(u *lab.User) {
		if r := u.Run("run", "--hosts", "mute:2,n2:2", "-n", "2", "hostname").Prints("n2", "n2"); strings.Contains(r.Err(), "mute") {
			u.T.Errorf("the unhealthy host was not skipped: %v", r)
		}
	})
	u.Case("a job that needs it fails", func(u *lab.User) {
		u.Run("run", "--hosts", "mute:2,n2:2", "hostname").
			Exits(125, "error: cannot use host mute: .*did not answer within 3s")
	})
}

func TestAgentIsCopiedOnce(t *testing.T) {
	u := lab.NewUser(t, "pool")
	u.Write("bin/uname", "#!/bin/sh\necho Linux s390x\n")
	extraSSHD(u, "n1", "-o", "SetEnv=XDG_CACHE_HOME="+u.Dir)
	sshFiles(t, map[string]string{"config": "Host fresh\nHostName n1\nPort 2222\n", "known_hosts": "*,[n1]:2222 " + hostKey()})
	const copied = "mpiyarn run --hosts fresh:1 --mpi none true && cmp mpiyarn/agent-* $(which mpiyarn) && stat -c %i.%y mpiyarn/*"
	equal(t, "the cached file", u.Shell(copied).Exits(0).Out(), u.Shell(copied).Exits(0).Out())
	lab.On(t, "n1", "mount --bind "+u.Dir+"/bin/uname /usr/bin/uname")
	defer lab.On(t, "n1", "umount /usr/bin/uname")
	u.Run("run", "--hosts", "fresh:1", "true").Exits(125, "it is Linux s390x, and this mpiyarn is built for Linux")
}

func TestLoginsThatABusySSHDDropsAreTriedAgain(t *testing.T) {
	u := lab.NewUser(t, "pool")
	extraSSHD(u, "n1", "-o", "MaxStartups=2")
	sshFiles(t, map[string]string{"config": "Host busy\nHostName n1\nPort 2222\nHost behind\nHostName n2\nProxyJump busy\n", "known_hosts": "n2,[n1]:2222 " + hostKey()})
	var runs []*lab.Run
	for i := range 10 {
		runs = append(runs, u.Start("run", "--hosts", []string{"busy:80", "behind:80"}[i%2], "-n", "8", "--mpi=none", "true"))
	}
	for _, r := range runs {
		r.Exits(0)
	}
}

func TestTwentyLaunchersShareAPool(t *testing.T) {
	u := lab.NewUser(t, "pool").With("MPIYARN_HOSTS=n[1-2]:3", "MPIYARN_MPI=none")
	// A rank that finds all three of its host's locks taken proves that the host is overfull.
	u.Write("rank", "#!/bin/sh\nfor i in 1 2 3; do flock -n -E 9 $(hostname).$i sh -c 'echo ready; sleep '$1; [ $? = 9 ] || exit 0; done; touch overfull\n")
	var runs []*lab.Run
	for i := range 20 {
		runs = append(runs, u.Start("run", "-n", fmt.Sprint(1+i%4), "./rank", map[bool]string{true: "999", false: "0.2"}[i%5 == 0]))
	}
	for killed := 0; killed < 4; {
		lab.Eventually(t, func() error {
			for i := 0; i < 20; i += 5 {
				id := strings.Fields(runs[i].Err() + " - - -")[2]
				for _, p := range u.Find("launcher") {
					if strings.Contains(runs[i].Out(), "ready") && p.Args[2] == id && syscall.Kill(p.Pid, syscall.SIGKILL) == nil {
						runs[i].Exits(125, "killed by SIGKILL")
						killed++
						return nil
					}
				}
			}
			return fmt.Errorf("only %d long jobs have started", killed)
		})
	}
	for i, r := range runs {
		r.Exits(map[bool]int{true: 125}[i%5 == 0])
	}
	u.Shell("test -e overfull").Exits(1)
	var pool struct{ Fits int }
	_ = json.Unmarshal([]byte(u.Run("hosts", "--json").Out()), &pool)
	equal(t, "the free slots", pool.Fits, 6)
}

func TestPoolOrderAndGPUs(t *testing.T) {
	u := lab.NewUser(t, "pool").With("MPIYARN_HOSTS=n1:3 gpus=3", "MPIYARN_MPI=none")
	const gpus = "echo $MPIYARN_RANK:$CUDA_VISIBLE_DEVICES"
	first := u.Start("run", "-n", "1", "--time", "1h", "--gpus-per-rank", "1", "sh", "-c", gpus+"; exec sleep 999").
		Awaits(1, "^0:0$")
	head := u.Start("run", "-n", "3", "true").Awaits(1, "other jobs are using the hosts")
	late := u.Start("run", "-n", "1", "true").Awaits(1, "1 more came first")
	u.Run("run", "-n", "2", "--time", "1m", "--gpus-per-rank", "1", "sh", "-c", gpus).Prints("0:1,2", "1:1,2")
	u.Run("run", "-n", "2", "--time", "1m", "--gpus-per-rank", "1", "--gpu-bind", "rank", "sh", "-c", gpus).
		Prints("0:1", "1:2")
	equal(t, "the state of the late job", u.Status("3").State, record.Acquiring)
	u.Run("hosts").Exits(0, "job 1 of lab@login: 1 running", "job 2 of lab@login: 3 waiting", "4 finished")
	first.Signal(syscall.SIGTERM).Exits(143)
	head.Exits(0)
	late.Exits(0)
}
