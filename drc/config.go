package drc

import (
	"fmt"
	"time"
)

// The defaults of a [Config].
const (
	DefaultMaxEntries = 1 << 18
	DefaultMaxBytes   = 64 << 20
	DefaultTTL        = 2 * time.Minute
)

// Config bounds a [Cache]. A field that is zero has its default.
//
// When the cache is full, the client that holds the most of what has run out loses
// its least recently used reply. So a busy client cannot push out a quiet one's.
type Config struct {
	// MaxEntries bounds the stored replies. Calls that are running come on top,
	// and are never evicted.
	MaxEntries int

	// MaxBytes bounds the memory of the stored replies and their entries. A reply
	// that could never fit is not kept, and its copies get SYSTEM_ERR.
	MaxBytes int

	// TTL is how long a reply is kept after it was stored or last replayed.
	TTL time.Duration

	// Scope is what counts as one client.
	Scope Scope
}

func (c *Config) setDefaults() {
	if c.MaxEntries <= 0 {
		c.MaxEntries = DefaultMaxEntries
	}
	if c.MaxBytes <= 0 {
		c.MaxBytes = DefaultMaxBytes
	}
	if c.TTL <= 0 {
		c.TTL = DefaultTTL
	}
	c.MaxEntries, c.MaxBytes = min(c.MaxEntries, maxRefs), max(c.MaxBytes, largeCost)
}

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
