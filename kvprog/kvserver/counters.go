package kvserver

import (
	"context"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func (r *responder) KVStats(_ context.Context, call *oncrpc.Call) (kvprog.KVStats, error) {
	r.detach(call) // it may look at the disk, but must answer in an overloaded server too
	stats := kvprog.KVStats{Epoch: r.server.epoch}
	for _, c := range r.server.Counters() {
		stats.Counters = append(stats.Counters, kvprog.KVCounter{Name: c.Name, Value: c.Value})
	}
	return stats, nil
}

// A Counter is one of the figures that KV_STATS reports.
type Counter struct {
	Name  string
	Help  string // what it counts, in one sentence
	Value uint64
	Gauge bool // it may fall; the others only rise, from 0 at each start
}

// Counters returns the server's figures. A server always gives the same names,
// in the same order.
func (s *Server) Counters() []Counter {
	total := func(name string, value uint64, help string) Counter { return Counter{name, help, value, false} }
	gauge := func(name string, value uint64, help string) Counter { return Counter{name, help, value, true} }

	kept := s.backend.Stats()
	cache := s.cacheStats(kept.Cache)
	counters := []Counter{
		gauge("keys", kept.Keys, "Live keys."),
		gauge("bytes", kept.Bytes, "Summed lengths of the live keys and values."),
		gauge("revision", kept.Revision, "The revision of the latest change."),
		total("writes", kept.Writes, "Writes that changed a key."),
		total("syncs", kept.Syncs, "Groups of writes synced to disk."),
		total("sync_time_ms", uint64(kept.SyncTime.Milliseconds()), "Time spent writing and syncing those groups, in milliseconds."),
		gauge("disk_bytes", s.disk.of(s.config.Dir), "Summed sizes of the files in the data directory."),

		gauge("clerks", kept.Clerks, "Clerks that are remembered."),
		gauge("sessions", kept.Sessions, "Open sessions."),
		gauge("reply_bytes", kept.ReplyBytes, "Bytes of values in the stored replies of clerks and sessions."),
		total("replays", kept.Replays, "Writes answered with the stored reply of a clerk or a session."),
		total("expiries", kept.Expiries, "Clerks and sessions whose lease ran out."),

		total("drc_hits", uint64(cache.Hits), "Calls answered from the duplicate-request cache."),
		total("drc_misses", uint64(cache.Misses), "Calls that were new to the cache, and ran."),
		total("drc_waits", uint64(cache.Waits), "Copies that waited for a call that was still running."),
		total("drc_mismatches", uint64(cache.Mismatches), "Calls with a cached XID but another user or other arguments."),
		total("drc_evictions", uint64(cache.Evictions), "Entries pushed out of the cache before their time."),
		gauge("drc_entries", uint64(cache.Entries), "Entries in the cache."),
		gauge("drc_stored", kept.Cache.Entries, "Entries of the cache that are kept with the data."),
		gauge("drc_bytes", uint64(cache.Bytes), "Bytes that the cache holds."),
		gauge("drc_window_ms", uint64(cache.Window.Milliseconds()), "How late a version 1 retry may safely come, in milliseconds."),
		gauge("drc_min_window_ms", uint64(cache.MinWindow.Milliseconds()), "The smallest such window of the last five to six minutes, in milliseconds."),
	}
	if s.config.Node == "" {
		return counters
	}
	return append(counters,
		gauge("raft_leader", oneIf(kept.Raft.Leads), "1 on the cluster's leader, and 0 on the other nodes."),
		gauge("raft_has_leader", oneIf(kept.Raft.HasLeader), "1 while this node knows of a leader."),
		gauge("raft_term", kept.Raft.Term, "The latest election that this node knows of."),
		gauge("raft_voters", kept.Raft.Voters, "Members that have a vote."),
		gauge("raft_last_index", kept.Raft.LastIndex, "The last entry of this node's log."),
		gauge("raft_commit_index", kept.Raft.CommitIndex, "The last entry that this node knows to be committed."),
		gauge("raft_applied_index", kept.Applied, "The last entry with commands that this node has run."),
		gauge("raft_snapshot_index", kept.Raft.SnapshotIndex, "The last entry that this node's snapshot covers."),
	)
}

// A diskUsage measures a directory once a second at most, however often it is asked.
type diskUsage struct {
	mu       sync.Mutex
	measured time.Time
	bytes    uint64
}

func (u *diskUsage) of(dir string) uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	if dir == "" || time.Since(u.measured) < time.Second {
		return u.bytes
	}
	u.bytes = 0
	// Files come and go meanwhile, so an error only leaves one out.
	fs.WalkDir(os.DirFS(dir), ".", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			u.bytes += uint64(info.Size())
		}
		return nil
	})
	u.measured = time.Now()
	return u.bytes
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}
