//go:build unix

package store

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// planHandOver returns a function that gives what root is about to make at path to
// the user who owns the place: path itself, or else the directory that it goes in.
// A service's user could not open it otherwise, and systemd corrects the owner
// of a state directory's contents only if that of the directory itself is wrong.
func planHandOver(path string) (handOver func() error) {
	top := path // the outermost directory that is the store's
	for isMissing(filepath.Dir(top)) {
		top = filepath.Dir(top)
	}
	for _, place := range []string{top, filepath.Dir(top)} {
		info, err := os.Stat(place)
		if err != nil || os.Geteuid() != 0 {
			continue
		}
		if owner := info.Sys().(*syscall.Stat_t); owner.Uid != 0 {
			return func() error { return chownAll(top, int(owner.Uid), int(owner.Gid)) }
		}
	}
	return func() error { return nil }
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return os.IsNotExist(err)
}

// chownAll follows no link out of top, and gives a directory away after its contents.
func chownAll(top string, uid, gid int) error {
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close()
	var names []string
	err = fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if name == "lost+found" {
			return fs.SkipDir
		}
		names = append(names, name)
		return err
	})
	if err != nil {
		return err
	}
	for _, name := range slices.Backward(names) {
		if err := root.Lchown(name, uid, gid); err != nil {
			return err
		}
	}
	return nil
}
