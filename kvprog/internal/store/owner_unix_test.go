//go:build unix

package store

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestRestoreByRootGoesToTheOwner(t *testing.T) {
	const service = 61234
	if os.Geteuid() != 0 || os.Chown(t.TempDir(), service, service) != nil {
		t.Skip("only root gives files away")
	}
	for name, c := range map[string]struct {
		owned, restored, top string
		want                 uint32
	}{
		"in systemd's state directory": {"private/hapax", "hapax/data", "private/hapax", service},
		"further down":                 {"private/hapax", "hapax/a/b/data", "private/hapax", service},
		"into the service's own":       {"private/hapax", "hapax", "private/hapax", service},
		"elsewhere":                    {"private/hapax", "private/data", "private/data", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			check(os.MkdirAll(c.owned, 0o700))
			check(os.Chown(c.owned, service, service))
			check(os.Symlink(c.owned, "hapax"))
			lost := filepath.Join(c.owned, "lost+found")
			check(os.Mkdir(lost, 0o700))
			must(Restore(t.Context(), c.restored, Options{}, bytes.NewReader(sampleBackup())))
			if owner := must(os.Stat(lost)).Sys().(*syscall.Stat_t); owner.Uid != 0 {
				t.Errorf("lost+found was given to %d", owner.Uid)
			}
			check(os.Remove(lost))
			check(filepath.WalkDir(c.top, func(path string, e fs.DirEntry, err error) error {
				if owner := must(e.Info()).Sys().(*syscall.Stat_t); owner.Uid != c.want || owner.Gid != c.want {
					t.Errorf("%s belongs to %d:%d", path, owner.Uid, owner.Gid)
				}
				return err
			}))
		})
	}
}
