package scratch

import (
	"os"
	"path/filepath"
	"testing"
)

func made(t *testing.T, base, token string) *Folders {
	dir := filepath.Join(base, "mpiyarn-"+token)
	f := &Folders{Dir: dir, Shm: dir}
	if err := f.Make(); err != nil {
		t.Fatal(err)
	}
	return f
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestOnlyAbandonedFoldersOfThisHostAreRemoved(t *testing.T) {
	base := t.TempDir()
	alive, dead, elsewhere := made(t, base, "aaaaaaaaaaaa"), made(t, base, "bbbbbbbbbbbb"), made(t, base, "cccccccccccc")
	dead.claims[dead.Dir].Close()
	elsewhere.claims[elsewhere.Dir].Close()
	_ = os.WriteFile(filepath.Join(elsewhere.Dir, claimFile), []byte("another boot"), 0o600)
	alive.RemoveAbandoned()
	if !exists(alive.Dir) || exists(dead.Dir) || !exists(elsewhere.Dir) {
		left, _ := os.ReadDir(base)
		t.Errorf("left: %v", left)
	}
}

func TestRemovalIsWholeAndFinal(t *testing.T) {
	f := made(t, t.TempDir(), "aaaaaaaaaaaa")
	locked := filepath.Join(f.Dir, "locked")
	_ = f.MakeBelow(filepath.Join(locked, "inner"))
	_ = os.Chmod(locked, 0o500)
	f.Remove()
	if f.MakeBelow(locked) == nil || f.Make() == nil || exists(f.Dir) {
		t.Error("the folder is there")
	}
}

func TestOnlyTheFolderOnDiskMustHaveRoom(t *testing.T) {
	f := &Folders{Dir: t.TempDir(), Shm: t.TempDir()}
	fill := func(dir string) { _ = os.Symlink("/dev/full", filepath.Join(dir, claimFile)) }
	fill(f.Dir)
	fill(f.Shm)
	if f.Make() == nil {
		t.Error("a full disk went unnoticed")
	}
	_ = os.Remove(filepath.Join(f.Dir, claimFile))
	if err := f.Make(); err != nil {
		t.Errorf("once the disk has room: %v", err)
	}
}
