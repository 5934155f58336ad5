package stage

import (
	"archive/tar"
	"archive/zip"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

var archiveEndings = []string{".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar", ".zip", ".jar"}

// ArchiveName returns an archive's name without its ending, or "" if its kind is not known.
func ArchiveName(path string) string {
	base := filepath.Base(path)
	for _, ending := range archiveEndings {
		if strings.HasSuffix(strings.ToLower(base), ending) {
			return base[:len(base)-len(ending)]
		}
	}
	return ""
}

// packOne adds a file, folder or link to an archive, without what is below it.
func packOne(w *tar.Writer, path, name string, info fs.FileInfo) error {
	link, _ := os.Readlink(path)
	if !info.IsDir() && !info.Mode().IsRegular() && link == "" {
		return nil // a socket or a device means nothing on another host
	}
	header, err := tar.FileInfoHeader(info, link)
	if err != nil {
		return err
	}
	header.Name, header.Format = name, tar.FormatPAX
	if err := w.WriteHeader(header); err != nil || !info.Mode().IsRegular() {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyN(w, f, info.Size())
	return err
}

// pack writes the tree at path under the given name. Only the link at its top is followed.
func pack(to io.Writer, path, name string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	w := tar.NewWriter(to)
	err = filepath.Walk(path, func(file string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		return packOne(w, file, filepath.Join(name, strings.TrimPrefix(file, path)), info)
	})
	return errors.Join(err, w.Close())
}

// An unpacker writes below one folder and, whatever names and links it is given, nowhere else.
type unpacker struct {
	root  *os.Root
	wrote func(name string)
}

func unpackInto(dir string, wrote func(path string), do func(unpacker) error) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return do(unpacker{root, func(name string) { wrote(filepath.Join(dir, name)) }})
}

func (u unpacker) entry(h *tar.Header, content io.Reader) (err error) {
	name, mode := filepath.Clean(h.Name), h.FileInfo().Mode().Perm()
	if !filepath.IsLocal(name) {
		return fmt.Errorf("the archive's %q would land outside its folder", h.Name)
	}
	if h.Typeflag == tar.TypeDir {
		return errors.Join(u.root.MkdirAll(name, 0o777), u.root.Chmod(name, mode|0o700))
	}
	if err := u.root.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	_ = u.root.Remove(name)
	defer u.wrote(name)
	switch h.Typeflag {
	case tar.TypeSymlink:
		return u.root.Symlink(h.Linkname, name)
	case tar.TypeLink:
		return u.root.Link(h.Linkname, name)
	case tar.TypeReg, tar.TypeGNUSparse:
		f, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, content)
		return errors.Join(err, f.Chmod(mode), f.Close(), u.root.Chtimes(name, h.ModTime, h.ModTime))
	}
	return nil
}

func (u unpacker) tar(from io.Reader) error {
	for r := tar.NewReader(from); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = u.entry(header, r)
		}
		if err != nil {
			return err
		}
	}
}

// archive unpacks by the ending of the archive's name.
func (u unpacker) archive(name string, from io.Reader) (err error) {
	switch filepath.Ext(strings.ToLower(name)) {
	case ".gz", ".tgz":
		if from, err = gzip.NewReader(from); err != nil {
			return err
		}
	case ".bz2", ".tbz2":
		from = bzip2.NewReader(from)
	case ".zip", ".jar":
		return u.zip(from)
	}
	return u.tar(from)
}

func (u unpacker) zip(from io.Reader) error {
	spool, err := os.CreateTemp(u.root.Name(), "") // its index is at its end
	if err != nil {
		return err
	}
	defer spool.Close()
	size, err := io.Copy(spool, from)
	if err := errors.Join(err, os.Remove(spool.Name())); err != nil {
		return err
	}
	r, err := zip.NewReader(spool, size)
	for i := 0; err == nil && i < len(r.File); i++ {
		err = u.zipEntry(r.File[i])
	}
	return err
}

func (u unpacker) zipEntry(f *zip.File) error {
	content, err := f.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	var link []byte
	if f.Mode()&fs.ModeSymlink != 0 {
		link, _ = io.ReadAll(io.LimitReader(content, 4096))
	}
	header, err := tar.FileInfoHeader(f.FileInfo(), string(link))
	if err != nil {
		return err
	}
	header.Name = f.Name
	return u.entry(header, content)
}
