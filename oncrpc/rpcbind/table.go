package rpcbind

import (
	"slices"
	"sync"

	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
)

const (
	// A busy NFS server has under 100 entries.
	maxEntries = 1024
	// maxText bounds each string of an entry. The longest is a unix socket's path.
	maxText = 128
)

// A table holds a portmapper's entries, in the order of their registration.
type table struct {
	mu      sync.Mutex
	entries []Entry
}

// set reports whether e now stands. An entry with another address stays.
func (t *table) set(e Entry) bool {
	if !wellFormed(e) {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, old := range t.entries {
		if old.Program == e.Program && old.Version == e.Version && old.NetID == e.NetID {
			return old.Address == e.Address // so that a retransmitted SET succeeds too
		}
	}
	if len(t.entries) == maxEntries {
		return false
	}
	t.entries = append(t.entries, e)
	return true
}

func wellFormed(e Entry) bool {
	if _, overIP := transports[e.NetID]; overIP {
		if addr, ok := e.AddrPort(); !ok || addr.Port() == 0 {
			return false
		}
	}
	return e.NetID != "" && e.Address != "" && max(len(e.NetID), len(e.Address), len(e.Owner)) <= maxText
}

// unset removes a version's entry for netid, or all of its entries if netid is
// empty, and reports whether any went. Only its owner or the superuser may remove
// an entry (RFC 1833 section 2.2.1), and nobody the portmapper's own.
func (t *table) unset(program, version uint32, netid, caller string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := len(t.entries)
	t.entries = slices.DeleteFunc(t.entries, func(e Entry) bool {
		allowed := program != prot.PROGRAM && (caller == e.Owner || caller == superuser)
		return allowed && e.Program == program && e.Version == version && (netid == "" || e.NetID == netid)
	})
	return len(t.entries) < before
}

// find returns the entry for a version or, failing that, for another version
// of the program, whose server can then tell the client which ones it has.
func (t *table) find(program, version uint32, netid string) (found Entry, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.entries {
		if e.Program == program && e.NetID == netid && (!ok || e.Version == version) {
			found = e
			ok = true
		}
	}
	return found, ok
}

func (t *table) all() []Entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.entries)
}
