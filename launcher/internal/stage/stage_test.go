package stage

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
)

func TestArchiveStaysInItsFolder(t *testing.T) {
	dir := t.TempDir()
	for _, entries := range [][]tar.Header{
		{{Name: "../escaped"}}, {{Name: dir + "/escaped"}},
		{{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "up/escaped"}},
		{{Name: "hard", Typeflag: tar.TypeLink, Linkname: "../outside"}},
	} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for _, h := range entries {
			_ = w.WriteHeader(&h)
		}
		_ = os.WriteFile(dir+"/outside", nil, 0o600)
		err := unpackInto(dir+"/in", func(string) {}, func(u unpacker) error { return u.archive("a.tar", &archive) })
		if _, missing := os.Stat(dir + "/escaped"); err == nil || missing == nil {
			t.Errorf("%v was unpacked", entries)
		}
	}
}

// flaky damages the data of the first transfer.
type flaky struct {
	net.Conn
	damaged *bool
}

func (f flaky) Write(p []byte) (int, error) {
	if i := bytes.Index(p, []byte("precious")); i >= 0 && !*f.damaged {
		p, *f.damaged = bytes.Clone(p), true
		p[i] ^= 1
	}
	return f.Conn.Write(p)
}

func TestDamagedTransferIsRepeated(t *testing.T) {
	dir, damaged := t.TempDir(), false
	depot := NewDepot(dir, nil)
	folder := Folder{Moved: &atomic.Int64{}, Dial: func() (io.ReadWriteCloser, error) {
		ours, theirs := net.Pipe()
		go depot.Serve("work", theirs)
		return flaky{ours, &damaged}, nil
	}}
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	entry, _ := w.CreateHeader(&zip.FileHeader{Name: "sub/file"})
	_, _ = io.WriteString(entry, "precious")
	w.Close()
	_ = os.WriteFile(dir+"/a.zip", archive.Bytes(), 0o600)
	err := folder.Unpack(t.Context(), dir+"/a.zip", "kit")
	if text, _ := os.ReadFile(dir + "/work/kit/sub/file"); err != nil || string(text) != "precious" || !damaged {
		t.Fatalf("got %q, %v", text, err)
	}
	_ = os.WriteFile(dir+"/work/result", nil, 0o600)
	for _, want := range []int{1, 0} { // what was sent never comes back, and a result only once
		if files, _, err := folder.Collect(t.Context(), filepath.Join(dir, "back"), nil, 1<<20); files != want {
			t.Errorf("brought back %d files, want %d (%v)", files, want, err)
		}
	}
}

func TestDeal(t *testing.T) {
	var files []File
	for i, host := range "bbbbaa" {
		files = append(files, File{Name: fmt.Sprint(i), Size: 10, Hosts: []string{string(host)}})
	}
	got := ""
	for _, share := range Deal(append(files, File{Name: "big", Size: 30, Hosts: []string{"c"}}), []string{"a", "b", "c"}) {
		for _, f := range share {
			got += f.Name
		}
		got += " "
	}
	if got != "345 012 big " {
		t.Errorf("the shares are %q", got)
	}
}
