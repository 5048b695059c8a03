package cluster

// A cluster is upgraded one node at a time, and an entry that a member cannot apply
// stops that member. So each node reports the newest format that it reads. Once all
// members read one, the leader logs that. Only then is it used, and from then on no
// older node is added.
//
// To add a command, give it the newest format in [machine.Command.Format] and a case
// in machine.x's envelope. Commit refuses it until [Node.Format] has reached that.

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/xdr"
)

const (
	noticeFormat = 2 // the first that has notices

	// How often a leader asks for the members' versions, before and after they agree.
	upgradingInterval = 500 * time.Millisecond
	upgradedInterval  = 15 * time.Second
)

// Format returns the format that the cluster has agreed, as far as this node has
// applied the log. It never falls.
func (n *Node) Format() uint32 { return n.fsm.format.Load() }

// checkCommand refuses a command that some member could not apply.
func (n *Node) checkCommand(c *machine.Command) error {
	switch format := c.Format(); {
	case format == 0:
		return fmt.Errorf("no machine knows a command of kind %d with op %d", c.Kind, c.Write.Op)
	case format > n.Format():
		return fmt.Errorf("the command has format %d, which not every member is known to read", format)
	}
	return nil
}

// watchVersions has a leader log each member's version, and raise the format.
func (n *Node) watchVersions(s *raftServer) {
	logged := map[NodeName]string{}
	for n.life.Err() == nil {
		current := n.leadership.Load()
		if current.leader.is(n.self) {
			members := s.members()
			replies := surveyOf(current.ctx, members, n.peers().locate)
			for _, a := range replies {
				version, known := logged[a.Self.Name]
				if a.err == nil && (!known || version != a.Version) {
					logged[a.Self.Name] = a.Version
					n.config.Logger.Info("a member has reported its version", "node", a.Self.Name, "version", a.Version, "newest_format", a.NewestFormat)
				}
			}
			n.raiseFormat(current.ctx, s, members, replies)
		}
		if n.Format() < machine.NewestFormat {
			sleep(current.ctx, upgradingInterval)
		} else {
			sleep(current.ctx, upgradedInterval)
		}
	}
}

// raiseFormat logs the newest format that all the members have said that they read.
// Their word holds: a node that has run a newer hapax has a directory that the older refuses.
func (n *Node) raiseFormat(ctx context.Context, s *raftServer, asked []Member, replies survey) {
	format := uint32(machine.NewestFormat)
	for _, a := range replies {
		format = min(format, a.NewestFormat)
		if a.Cluster != s.cluster { // it is silent, or has yet to make its log
			return
		}
	}
	if format <= n.Format() {
		return
	}
	n.changing.Lock()
	defer n.changing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, n.config.callTimeout())
	defer cancel()
	if _, err := n.barrier(ctx, s); err != nil || !slices.Equal(s.members(), asked) {
		return
	}
	committed := n.logNotice(ctx, Notice{Kind: AGREE, Format: format})
	if committed {
		n.config.Logger.Info("every member reads a newer format, so the cluster now uses it", "format", format)
	}
}

// noticeMark begins a notice. No command has this format.
var noticeMark = []byte{0, 0, 0, 0}

func isNotice(data []byte) bool { return bytes.HasPrefix(data, noticeMark) }

func (n *Node) logNotice(ctx context.Context, notice Notice) (committed bool) {
	data, _ := xdr.Append(bytes.Clone(noticeMark), &notice)
	_, outcome := n.appendEntry(ctx, data)
	return outcome == COMMITTED
}

func (f *fsm) applyNotice(entry *raft.Log) error {
	var notice Notice
	if err := xdr.Unmarshal(entry.Data[len(noticeMark):], &notice); err != nil {
		return err
	}
	if notice.Kind == AGREE {
		if err := f.agree("the cluster", notice.Format); err != nil {
			return err
		}
	}
	f.disk.SetApplied(entry.Index)
	if err := f.flush(false); err != nil || notice.Kind != DIGEST {
		return err
	}
	state, err := f.disk.Snapshot()
	if err == nil {
		f.takeDigest(state)
	}
	return err
}

// agree records, with the store's next batch, that the cluster uses a format.
func (f *fsm) agree(what string, format uint32) error {
	if format > machine.NewestFormat {
		return newerFormat(what, format)
	}
	if format > f.format.Load() {
		f.disk.SetLabel(formatLabel, strconv.Itoa(int(format)))
		f.format.Store(format)
	}
	return nil
}

func newerFormat(what string, format uint32) error {
	return fmt.Errorf("%s has format %d, and this hapax reads up to format %d: use a newer hapax", what, format, machine.NewestFormat)
}
