package trace

import (
	"hash/maphash"
	"net/netip"

	"github.com/hapax-rpc/hapax/internal/wire"
)

// A call is a distinct call, over all its copies. Several hundred thousand
// are kept, so it holds hashes where it could hold addresses and bytes.
type call struct {
	flow    uint64 // both endpoints and the XID of its first copy
	content uint64 // what a retry keeps: all but the client's port and the transport
	sent    sighting
	port    uint16
	tcp     bool
	cut     bool
	service uint8
	copies  int32
	replies int32
	differs bool
	reply   firstReply
	proc    *procedure
	retry   *Retry
	rival   *call // an unanswered call whose XID this one took over
}

type firstReply struct {
	sighting
	hash uint64
	kept int64 // its place in the replyLog
	size int32
	port uint16 // the client's
	cut  bool
}

// A matcher pairs calls with their copies and replies, and counts them.
type matcher struct {
	seed   maphash.Seed
	window window
	procs  procedures
	list   listing
	report *Report
}

func (m *matcher) flow(r route, xid uint32) uint64 {
	type flow struct {
		route
		xid uint32
	}
	return maphash.Comparable(m.seed, flow{r, xid})
}

// awaits reports whether a reply on r with this XID would have a call.
func (m *matcher) awaits(r route, xid uint32) bool {
	return m.window.byFlow[m.flow(r.reverse(), xid)] != nil
}

// add takes msg if it is an RPC message, and reports whether it is.
func (m *matcher) add(msg *message) bool {
	var call wire.Call
	err := call.Parse(msg.bytes)
	if err == nil || err == wire.ErrShort && msg.cut && len(msg.bytes) >= callHeadSize {
		m.addCall(msg, &call)
		return true
	}
	reply, err := wire.ParseReply(msg.bytes)
	if err == nil || err == wire.ErrShort && msg.cut && len(msg.bytes) >= 12 {
		return m.addReply(msg, &reply, err == nil && plausibleReply(&reply))
	}
	return false
}

func (m *matcher) addCall(msg *message, h *wire.Call) {
	type content struct {
		client     netip.Addr
		server     netip.AddrPort
		xid        uint32
		proc       procedureID
		user, args uint64
	}
	id, service := procedureID{h.Program, h.Version, h.Procedure}, gssService(h.Cred)
	args, _ := unwrap(h.Args, service)
	key := maphash.Comparable(m.seed, content{
		msg.from.Addr(), msg.to, h.XID, id, maphash.Bytes(m.seed, user(h.Cred)), maphash.Bytes(m.seed, args),
	})
	flow, proc := m.flow(msg.route, h.XID), m.procs.get(id)
	m.report.Calls++
	proc.calls++
	m.list.showCall(proc, msg, h)

	previous := m.window.byFlow[flow]
	if previous != nil && (previous.content == key || previous.proc == proc && (previous.cut || msg.cut)) {
		m.addCopy(previous, msg, h)
		return
	}
	// A connection that was open all along is more likely another client's than a redial.
	twin := m.window.byContent[key]
	if twin != nil && (twin.flow == flow || twin.tcp && msg.tcp && msg.opened > twin.sent.frame) {
		m.window.remember(flow, twin, msg.at)
		m.addCopy(twin, msg, h)
		return
	}

	c := &call{
		flow: flow, content: key, sent: msg.sighting, port: msg.from.Port(), tcp: msg.tcp,
		cut: msg.cut, service: service, copies: 1, proc: proc,
	}
	if previous != nil && previous.replies == 0 {
		c.rival, previous.rival = previous, nil
	}
	m.window.remember(flow, c, msg.at)
	m.report.Unanswered++
	proc.unanswered++
	if twin != nil {
		m.list.addPossible(twin, c, msg, h)
	}
}

func (m *matcher) addCopy(c *call, msg *message, h *wire.Call) {
	c.copies++
	m.report.Retransmissions++
	c.proc.retransmissions++
	m.list.addCopy(c, msg, h)
}

func (m *matcher) addReply(msg *message, h *wire.Reply, plausible bool) bool {
	c := m.window.byFlow[m.flow(msg.reverse(), h.XID)]
	if c == nil && !plausible {
		return false
	}
	m.report.Replies++
	if c != nil && c.rival != nil && c.replies >= c.copies {
		c, c.rival = c.rival, nil
	}
	m.list.showReply(c, msg, h)
	if c == nil {
		m.report.Orphans++
		return true
	}

	// The verifier is left out: it may change with each transmission.
	results, _ := unwrap(h.Results, c.service)
	hash := maphash.Bytes(m.seed, results) ^ maphash.Comparable(m.seed, [...]uint32{h.Status, h.Low, h.High, h.Auth})
	reply := firstReply{sighting: msg.sighting, hash: hash, size: int32(len(msg.bytes)), port: msg.to.Port(), cut: msg.cut}
	if c.replies++; c.replies == 1 {
		reply.kept = m.list.replies.keep(msg.bytes)
		c.reply = reply
		m.report.Unanswered--
		c.proc.answered(msg.at - c.sent.at)
	}
	differs := c.reply.differsFrom(&reply)
	m.list.addReply(c, msg, h, differs)
	if differs && !c.differs {
		c.differs = true
		m.report.Differing++
	}
	return true
}

// differsFrom is false where a snap length leaves it in doubt.
func (r *firstReply) differsFrom(other *firstReply) bool {
	return r.hash != other.hash && (r.size == other.size || !r.cut && !other.cut)
}
