package kvserver

// The server's side of the stored cache, whose rules are in ../internal/machine/cache.go.
// The server tells the machine which call a write of version 1 is, and keeps the cache's
// time. It does both without a [Config.StoredCache] too, if the store has replies from
// an earlier run or from another node.

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/internal/callid"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	// The cache's clock moves by an eighth of the TTL at a time, within these bounds.
	shortestStep, longestStep = 10 * time.Millisecond, time.Second

	// formatPatience is how long the first writes wait for a cluster to agree on the
	// cache's format. A new cluster does that just after its first election.
	formatPatience = 2 * time.Second
)

// A storedCache is what a server knows of the stored cache.
type storedCache struct {
	limits     machine.CacheLimits // zero if this server stores no replies
	hasReplies atomic.Bool         // a hint, which saves a write from being sent back for its call
	refusing   atomic.Bool         // formatPatience has run out

	mu   sync.Mutex
	lows [6]lowWindow // by the minute's number, round and round
}

func (c *storedCache) stores() bool { return c.limits.TTLMs > 0 }

func (c *storedCache) ttl() time.Duration { return milliseconds(uint64(c.limits.TTLMs)) }

func milliseconds(n uint64) time.Duration { return time.Duration(n) * time.Millisecond }

// commitWrite is commit for a write of any version. Its error is [oncrpc.ErrDrop].
func (r *responder) commitWrite(ctx context.Context, call *oncrpc.Call) (kvprog.KVStatus, error) {
	stored := &r.server.stored
	if r.command.Kind == machine.WRITE && (stored.stores() || stored.hasReplies.Load()) {
		r.identify(call)
	}
	if r.command.Kind != machine.CACHED_WRITE {
		status := r.commit(ctx, call)
		if status != machine.NeedsCall {
			return r.unlessMisleading(call, status)
		}
		stored.hasReplies.Store(true)
		r.identify(call)
	}

	status := kvprog.KV_UNAVAILABLE
	agreed, err := r.server.awaitCacheFormat(ctx)
	if agreed {
		status = r.commit(ctx, call)
	} else if err == nil {
		return kvprog.KV_UNAVAILABLE, nil
	}
	return r.unlessMisleading(call, status)
}

// unlessMisleading passes on a status, unless a client of version 1 would wrongly take
// it for the call's result. KV_UNAVAILABLE speaks only for this copy, and another may
// have run or be about to. A client on UDP that hears nothing sends a further copy,
// which settles the call.
func (r *responder) unlessMisleading(call *oncrpc.Call, status kvprog.KVStatus) (kvprog.KVStatus, error) {
	s := r.server
	switch {
	case call.Proc.Version != kvprog.KV_V1:
		return status, nil
	case status == kvprog.KV_UNKNOWN && s.stored.stores(): // or else that copy could run too
	case status == kvprog.KV_UNAVAILABLE && (s.stored.stores() || s.backend.Stats().Cache.Entries > 0):
	default:
		return status, nil
	}
	if call.Peer.Transport == oncrpc.UDP {
		return 0, oncrpc.ErrDrop
	}
	return kvprog.KV_UNKNOWN, nil
}

// identify adds to the responder's write which call it is.
func (r *responder) identify(call *oncrpc.Call) {
	// The port goes apart from the digest, so that any node can look for a reply of either scope.
	address := call.Peer.Addr
	call.Peer.Addr = netip.AddrPortFrom(address.Addr(), 0)
	call.Args.Reset(r.args)
	digest := callid.Stock(call)
	call.Peer.Addr = address

	ip := address.Addr().As16()
	host := append(make([]byte, 0, 32), call.Peer.Transport.String()...)
	host = append(host, ip[:]...)

	r.command.Kind = machine.CACHED_WRITE
	r.command.CacheLimits = r.server.stored.limits
	r.command.Call = machine.Call{
		Digest:   digest,
		Host:     xxhash.Sum64(host),
		Port:     uint32(address.Port()),
		MaxReply: uint32(min(max(call.MaxReply, 0), largestReply)),
	}
}

// awaitCacheFormat reports whether every member of the cluster reads the cache's
// commands. With an error, this node cannot tell.
func (s *Server) awaitCacheFormat(ctx context.Context) (bool, error) {
	if s.backend.Format() >= machine.CACHE_FORMAT {
		return true, nil
	}
	deadline := time.Now().Add(formatPatience)
	for {
		// A read has this node catch up with what the cluster has agreed.
		view, err := s.backend.Read(ctx)
		if err != nil {
			return false, err
		}
		view.Release()
		if s.backend.Format() >= machine.CACHE_FORMAT {
			return true, nil
		}
		if s.stored.refusing.Load() || time.Now().After(deadline) {
			break
		}
		sleep(ctx, formatPatience/100)
	}
	if !s.stored.refusing.Swap(true) {
		s.config.Logger.Warn("refusing version 1 writes until every member of the cluster reads the format of stored replies: "+
			"upgrade the older nodes, and start or remove those that are down", "format", machine.CACHE_FORMAT)
	}
	return false, nil
}

// ageCache is the cache's clock. Each step is logged only after it has been waited
// for, so time in which the server is down, stalled or leaderless does not count.
func (s *Server) ageCache(ctx context.Context) {
	step := longestStep
	if s.stored.stores() {
		step = min(max(s.stored.ttl()/8, shortestStep), longestStep)
	}
	for {
		term, before := s.backend.Term(), s.backend.Stats().Cache
		if before.Entries == 0 && !s.stored.stores() && s.config.Node == "" {
			s.stored.hasReplies.Store(false)
			return // nobody can store another
		}
		if !sleep(ctx, max(step, milliseconds(before.Horizon-before.Now))) {
			return
		}
		cache := s.backend.Stats().Cache
		s.stored.hasReplies.Store(cache.Entries > 0)
		s.stored.windows(cache)
		idle := cache.Entries == 0 && cache.Evicted <= cache.Now
		if idle || term == 0 || term != s.backend.Term() {
			continue
		}
		s.stepCache(ctx, before.Horizon, step)
	}
}

// stepCache moves the cache's clock to a horizon, and has all that expires removed.
func (s *Server) stepCache(ctx context.Context, horizon uint64, next time.Duration) {
	age := machine.Command{Kind: machine.AGE_CACHE, Horizon: horizon, Count: uint32(next.Milliseconds())}
	for {
		var result machine.Result
		if err := s.backend.Commit(ctx, &age, &result); err != nil {
			s.config.Logger.Debug("stored replies did not age", "error", err)
			return
		}
		if result.Number == 0 {
			return
		}
	}
}

// A lowWindow is the smallest window that was seen in one minute.
type lowWindow struct {
	minute int64
	window time.Duration
}

// windows returns the figures of [drc.Stats], and remembers the present one.
func (c *storedCache) windows(cache machine.CacheUsage) (window, minWindow time.Duration) {
	cutShort := milliseconds(cache.Evicted - min(cache.Now, cache.Evicted))
	window = max(c.ttl()-cutShort, 0)

	c.mu.Lock()
	defer c.mu.Unlock()
	const kept = int64(len(c.lows))
	minute := max(time.Now().Unix()/60, kept)
	if low := &c.lows[minute%kept]; low.minute != minute || window < low.window {
		*low = lowWindow{minute, window}
	}
	minWindow = window
	for _, low := range c.lows {
		if minute-low.minute < kept {
			minWindow = min(minWindow, low.window)
		}
	}
	return window, minWindow
}

// cacheStats returns the figures of the cache in memory and the stored one together.
func (s *Server) cacheStats(stored machine.CacheUsage) drc.Stats {
	stats := s.config.Cache.Stats()
	stats.Hits += stored.Hits
	stats.Misses += stored.Misses
	stats.Evictions += stored.Evictions
	stats.Entries += int(stored.Entries)
	stats.Bytes += int(stored.Bytes)
	if s.stored.stores() {
		stats.Window, stats.MinWindow = s.stored.windows(stored)
	}
	return stats
}
