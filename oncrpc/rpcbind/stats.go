package rpcbind

import (
	"math"
	"sync"

	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
)

// maxLookups bounds the kinds of look-up that each version counts, since anyone
// may ask for any program. All three lists together fit a datagram.
const maxLookups = 64

// counters are what GETSTAT reports.
type counters struct {
	mu       sync.Mutex
	versions [3]prot.VersionStats
}

func (c *counters) update(version uint32, change func(*prot.VersionStats)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.versions[version-prot.V2])
}

func (c *counters) called(version, procedure uint32) {
	c.update(version, func(s *prot.VersionStats) {
		if procedure < uint32(len(s.Calls)) {
			count(&s.Calls[procedure], true)
		}
	})
}

func (c *counters) lookedUp(version uint32, wanted Entry, found bool) {
	c.update(version, func(s *prot.VersionStats) {
		link := &s.Lookups
		for range maxLookups {
			if *link == nil {
				*link = &prot.LookupNode{ProgramNumber: wanted.Program, VersionNumber: wanted.Version, Netid: wanted.NetID}
			}
			if n := *link; n.ProgramNumber == wanted.Program && n.VersionNumber == wanted.Version && n.Netid == wanted.NetID {
				count(&n.Found, found)
				count(&n.Missed, !found)
				return
			}
			link = &(*link).Next
		}
	})
}

func (c *counters) snapshot() prot.Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := prot.Stats{Versions: c.versions}
	for i := range stats.Versions {
		for link := &stats.Versions[i].Lookups; *link != nil; link = &(*link).Next {
			*link = new(**link)
		}
	}
	return stats
}

// count stops at the largest number that the protocol can carry.
func count(counter *int32, happened bool) {
	if happened && *counter < math.MaxInt32 {
		*counter++
	}
}
