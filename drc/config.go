package drc

import (
	"fmt"
	"time"
)

// The defaults of a [Config].
const (
	DefaultMaxBytes = 64 << 20
	DefaultTTL      = 2 * time.Minute
)

// DefaultMaxEntries is a suggested value for MaxEntries. Despite its name, it is not
// applied to a [Config] whose MaxEntries is zero.
const DefaultMaxEntries = 1 << 18

// Config bounds a [Cache]. A field that is zero has its default.
//
// When the cache is out of bytes or of entries, the client that holds the most of them
// loses its least recently used replies. So a busy client cannot push out a quiet one's.
type Config struct {
	// MaxEntries bounds the stored replies. By default only MaxBytes does. Calls that are
	// still running do not count, and are never evicted.
	//
	// Up to 65,536 the bound is exact. Above that, the cache evicts in batches, and may
	// hold up to 1% fewer.
	MaxEntries int

	// MaxBytes bounds the memory of the stored replies, their entries and their clients.
	// It is at least 1 KiB. A reply that could never fit is not kept, and its copies get
	// SYSTEM_ERR.
	MaxBytes int

	// TTL is how long a reply is kept after it was stored or last replayed.
	TTL time.Duration

	// Scope is what counts as one client.
	Scope Scope
}

func (c *Config) setDefaults() {
	if c.MaxEntries <= 0 || c.MaxEntries > mostEntries {
		c.MaxEntries = mostEntries
	}
	if c.MaxBytes <= 0 {
		c.MaxBytes = DefaultMaxBytes
	}
	c.MaxBytes = max(c.MaxBytes, leastBytes)
	if c.TTL <= 0 {
		c.TTL = DefaultTTL
	}
}

const (
	// mostEntries stands for no bound. It keeps a log's positions within an index's 32 bits.
	mostEntries = 1 << 30

	// leastBytes is enough for a client with one entry, less the bytes of a long reply.
	leastBytes = 1024
)

// A Scope is what counts as one client.
type Scope int

const (
	// ScopeAddress tells clients apart by address and port, and on a unix socket by
	// connection.
	ScopeAddress Scope = iota

	// ScopeHost leaves the port out. That survives a reconnect from another port. But
	// if two clients on a host send the same arguments under the same XID, the second
	// call is taken for a copy and lost.
	ScopeHost
)

// String returns "address" or "host".
func (s Scope) String() string {
	switch s {
	case ScopeAddress:
		return "address"
	case ScopeHost:
		return "host"
	}
	return fmt.Sprintf("Scope(%d)", int(s))
}
