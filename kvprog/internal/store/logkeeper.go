package store

import (
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A logKeeper puts off the removal of old logs while a database opens. Pebble may
// remove them before it makes the new one, and a crash in between would leave no
// log at all, which is taken for damage.
type logKeeper struct {
	vfs.FS

	mu       sync.Mutex
	released bool
	kept     []string
}

func (k *logKeeper) Remove(name string) error {
	k.mu.Lock()
	keep := !k.released && strings.HasSuffix(name, logSuffix)
	if keep {
		k.kept = append(k.kept, name)
	}
	k.mu.Unlock()
	if keep {
		return nil
	}
	return k.FS.Remove(name)
}

// release is for when the new log is on the disk.
func (k *logKeeper) release() {
	k.mu.Lock()
	k.released = true
	k.mu.Unlock()
	for _, name := range k.kept {
		k.FS.Remove(name) // one that stays goes at the next start
	}
}

func (k *logKeeper) Unwrap() vfs.FS { return k.FS }
