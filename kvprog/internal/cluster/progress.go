package cluster

import (
	"cmp"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// stuckAfter is how long a follower may take nothing before it is called stuck, and
// how long it may be silent before the log is no longer kept for it.
const stuckAfter = 10 * time.Second

// followers is what a leader's transport has seen of them. Raft keeps its own record private.
type followers struct {
	mu   sync.Mutex
	term uint64
	byID map[raft.ServerID]*progress
}

type progress struct {
	match      uint64    // the last entry that it is known to have
	installing uint64    // the index of the snapshot that is on its way to it
	heard      time.Time // when it last answered anything
	took       time.Time // when it last accepted an append or a snapshot
	level      time.Time // when it last had all that was committed
}

// update changes the record of a follower, unless the term has passed.
func (f *followers) update(term uint64, id raft.ServerID, change func(*progress)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if term > f.term {
		f.term = term
		f.byID = map[raft.ServerID]*progress{}
	}
	if term < f.term || term == 0 {
		return
	}
	if f.byID[id] == nil {
		f.byID[id] = &progress{took: time.Now(), level: time.Now()}
	}
	change(f.byID[id])
}

func (p *progress) noteAppend(request *raft.AppendEntriesRequest, accepted bool) {
	now := time.Now()
	if now.Sub(p.heard) > stuckAfter {
		p.took = now // it is back, and has had no chance yet
	}
	p.heard = now
	end := request.PrevLogEntry + uint64(len(request.Entries))
	if !accepted || end == 0 { // or a heartbeat
		return
	}
	p.match = max(p.match, end)
	p.took = now
	if p.match >= request.LeaderCommitIndex {
		p.level = now
	}
}

func (p *progress) noteDown() { p.heard = time.Time{} }

func (p *progress) noteSnapshot(accepted bool) {
	if accepted {
		p.match = max(p.match, p.installing)
		p.took = time.Now()
	}
	p.installing = 0
}

func (p *progress) isStuck() bool { return p.installing == 0 && time.Since(p.took) > stuckAfter }

// catchingUp returns, for each follower that is up and not stuck, the index after
// which it needs the log.
func (f *followers) catchingUp(term uint64) (needs []uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.byID {
		if term == f.term && time.Since(p.heard) < stuckAfter && !p.isStuck() {
			needs = append(needs, max(p.match, p.installing))
		}
	}
	return needs
}

// Details says what this node adds to its report.
func (n *Node) Details() Details {
	d := Details{Version: n.config.Version, NewestFormat: cmp.Or(n.config.reportedFormat, machine.NewestFormat), AgreedFormat: n.Format()}
	if digest := n.digests.latest.Load(); digest != nil {
		d.Digest = *digest
	}
	s := n.raft.Load()
	if s == nil {
		return d
	}
	commit := s.CommitIndex()
	for _, m := range s.members() {
		if m.is(n.self) {
			continue
		}
		n.followers.update(s.leadingTerm(), m.id(), func(p *progress) {
			f := Follower{Name: m.Name}
			if p.match < commit {
				f.Behind = commit - p.match
				f.LagMs = uint64(time.Since(p.level).Milliseconds())
				f.Stuck = p.isStuck()
			}
			d.Followers = append(d.Followers, f)
		})
	}
	return d
}

// DigestStats returns the latest index at which a majority had this node's state, and
// how often another node's has differed.
func (n *Node) DigestStats() (confirmed, mismatches uint64) {
	return n.digests.confirmed.Load(), n.digests.mismatches.Load()
}
