package kvserver

import (
	"cmp"
	"errors"
	"log/slog"
	"math"
	"time"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

// The values that the zero fields of a [Config] stand for.
const (
	DefaultLease            = 10 * time.Minute
	DefaultIDBatch          = 1024
	DefaultMaxClerks        = 1 << 18
	DefaultMaxSessions      = 1 << 16
	DefaultMaxReplyBytes    = 256 << 20
	DefaultMaxBytesInMemory = 4 << 30

	DefaultElectionTimeout = 400 * time.Millisecond
	DefaultSnapshotAfter   = 32 << 20
)

// Config says where a server keeps its data, and how much. The zero Config is a
// server in memory with no duplicate-request cache.
type Config struct {
	// Dir is the data directory, which is made if it is missing. Without one,
	// everything is in memory and is lost when the server stops.
	Dir string

	// Cache holds the replies to version 1's writes, in memory. With neither it nor
	// StoredCache, every copy of such a write runs.
	Cache *drc.Cache

	// StoredCache takes the place of Cache, and needs a Dir. Each reply is stored in
	// the same commit as its write, within these bounds. So a stock client's write
	// runs once across a crash, and across a failover if the client keeps its address
	// and port. The TTL counts only the time in which the store is up.
	//
	// A server replays the stored replies that it finds even if this is nil.
	StoredCache *drc.Config

	// Lease is how long a silent clerk or session is sure to be remembered.
	Lease time.Duration

	// IDBatch is how many ids are reserved at once, and so the most that a
	// restart skips.
	IDBatch int

	// MaxBytes bounds the summed lengths of the live keys and values. A write
	// that would grow them past it gets KV_NOSPACE. Zero means
	// [DefaultMaxBytesInMemory] in memory, and no bound but the disk's with a Dir.
	MaxBytes int64

	// MaxMemory is like MaxBytes, but also counts the 128 bytes or so that each key
	// takes in memory. Zero means no bound. It has no effect with a Dir.
	MaxMemory int64

	// MaxClerks and MaxSessions bound the clients that are remembered. At the
	// bound, a newcomer gets KV_UNAVAILABLE.
	MaxClerks, MaxSessions int

	// MaxReplyBytes bounds the values in the stored replies of clerks and
	// sessions. An APPEND whose reply would pass it gets KV_NOSPACE.
	MaxReplyBytes int64

	// Node and Cluster make the server the node of that name in a cluster, which
	// needs a Dir. Open does not wait for the other nodes: until a majority is up,
	// calls get KV_UNAVAILABLE.
	Node    string
	Cluster Cluster

	// ElectionTimeout is how long a cluster's leader may be silent before the
	// others choose another. Give all the nodes the same.
	ElectionTimeout time.Duration

	// SnapshotAfter is how many bytes a node's log may grow by before a snapshot replaces
	// it. If the last snapshot was larger, the log may grow by that snapshot's size.
	SnapshotAfter int64

	// Logger takes the server's complaints. Nil means [slog.Default].
	Logger *slog.Logger
}

// openBackend chooses how commands become final.
func (c *Config) openBackend() (store.Backend, error) {
	switch {
	case c.Dir == "":
		return store.NewMemory(uint64(c.MaxMemory)), nil
	case c.Node != "":
		return c.openNode()
	}
	return store.OpenDurable(c.Dir, store.Options{Logger: c.Logger})
}

// resolve checks c and fills in its defaults.
func (c *Config) resolve() error {
	switch {
	case c.Lease != 0 && (c.Lease < time.Millisecond || c.Lease.Milliseconds() > math.MaxUint32):
		return errors.New("the lease must be between 1ms and 49 days")
	case c.IDBatch < 0 || int64(c.IDBatch) > math.MaxUint32:
		return errors.New("a batch must have between 1 and 4294967295 ids")
	case c.MaxBytes < 0 || c.MaxMemory < 0 || c.MaxReplyBytes < 0 || c.MaxClerks < 0 || c.MaxSessions < 0 || c.SnapshotAfter < 0:
		return errors.New("a limit cannot be negative")
	case (c.Node != "") != (len(c.Cluster.Addresses) > 0) || c.Node != "" && c.Dir == "":
		return errors.New("a node needs its name, its cluster's addresses and a data directory")
	case c.StoredCache != nil && (c.Dir == "" || c.Cache != nil):
		return errors.New("a stored cache needs a data directory, and takes the place of a cache in memory")
	case c.StoredCache != nil && c.StoredCache.TTL.Milliseconds() >= math.MaxUint32:
		return errors.New("the TTL of a stored cache must be 49 days or less")
	case c.ElectionTimeout != 0 && (c.ElectionTimeout < 20*time.Millisecond || c.ElectionTimeout > time.Minute):
		return errors.New("the election timeout must be between 20ms and 1m")
	}
	if c.Dir == "" {
		c.MaxBytes = cmp.Or(c.MaxBytes, DefaultMaxBytesInMemory)
	}
	c.MaxBytes = cmp.Or(c.MaxBytes, math.MaxInt64)
	c.Lease = cmp.Or(c.Lease, DefaultLease)
	c.IDBatch = cmp.Or(c.IDBatch, DefaultIDBatch)
	c.MaxClerks = cmp.Or(c.MaxClerks, DefaultMaxClerks)
	c.MaxSessions = cmp.Or(c.MaxSessions, DefaultMaxSessions)
	c.MaxReplyBytes = cmp.Or(c.MaxReplyBytes, DefaultMaxReplyBytes)
	c.ElectionTimeout = cmp.Or(c.ElectionTimeout, DefaultElectionTimeout)
	c.SnapshotAfter = cmp.Or(c.SnapshotAfter, DefaultSnapshotAfter)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return nil
}

func (c *Config) limits() machine.Limits {
	return machine.Limits{
		Bytes:      uint64(c.MaxBytes),
		ReplyBytes: uint64(c.MaxReplyBytes),
		Clerks:     uint32(min(c.MaxClerks, math.MaxInt32)),
		Sessions:   uint32(min(c.MaxSessions, math.MaxInt32)),
	}
}

// cacheLimits gives the fields of StoredCache the defaults that they have in a [drc.Cache].
func (c *Config) cacheLimits() machine.CacheLimits {
	cache := c.StoredCache
	if cache == nil {
		return machine.CacheLimits{}
	}
	ttl := cmp.Or(max(cache.TTL, 0), drc.DefaultTTL)
	return machine.CacheLimits{
		TTLMs:   uint32((ttl + time.Millisecond - 1).Milliseconds()),
		AnyPort: cache.Scope == drc.ScopeHost,
		Entries: uint64(cmp.Or(max(cache.MaxEntries, 0), math.MaxInt)),
		Bytes:   uint64(cmp.Or(max(cache.MaxBytes, 0), drc.DefaultMaxBytes)),
	}
}
