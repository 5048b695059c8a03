package trace

import (
	"cmp"
	"hash/maphash"
	"net/netip"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// keyedArguments is how many bytes of arguments go into the key of a call. With
// no more than that, a copy that has a hole further on still finds its twin.
const keyedArguments = 256

// A call is a distinct call, over all its copies. Several hundred thousand
// are kept, so it holds hashes where it could hold bytes.
type call struct {
	flow    uint64 // both endpoints and the XID of its first copy
	content uint64 // what a retry keeps
	rest    uint64 // the arguments that content leaves out
	slot    uint64 // what a reissue keeps; 0 if it has no slot
	sent    sighting
	args    excerpt
	xid     uint32
	copies  int32
	replies int32
	port    uint16
	wrapping
	effect  wellknown.Effect
	tcp     bool
	cut     bool
	isWhole bool
	hidden  bool // by the filter
	differs bool
	shared  bool      // something besides its one entry in the window refers to it
	reply   pastReply // the first
	proc    *procedure
	path    *path
	history *history // nil until it is retried
	rival   *call    // an unanswered call whose XID this one took over
	whole   *call    // nil unless it was reissued, or is a reissue
}

// A pastReply is what is remembered of a reply.
type pastReply struct {
	sighting
	hash    uint64
	kept    excerpt
	size    int32
	port    uint16 // the client's
	cut     bool
	outcome wellknown.Outcome
}

// A matcher pairs calls with their copies and replies, and counts them.
type matcher struct {
	seed     maphash.Seed
	window   window
	filter   Filter
	procs    procedures
	clients  clients
	timeline timeline
	list     listing
	report   *Report
	request  request // the call in hand

	uncounted Judgements // of the parts of wholes
}

func newMatcher(report *Report, options Options) matcher {
	options.Spec = cmp.Or(options.Spec, new(idl.Spec))
	report.Judgements = newJudgements()
	return matcher{
		seed:    maphash.MakeSeed(),
		window:  newWindow(cmp.Or(options.Window, DefaultWindow)),
		filter:  options.Filter,
		procs:   procedures{options: options, rows: map[oncrpc.Proc]*procedure{}},
		clients: clients{seed: maphash.MakeSeed(), rows: map[netip.Addr]*tally{}, paths: map[ends]*path{}},
		list:    listing{each: options.Each, describer: describer{comments: comments{numbers: map[string]comment{}}}},
		report:  report,

		uncounted: newJudgements(),
	}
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
	return m.window.byFlow.get(m.flow(r.reverse(), xid)) != nil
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

// keys returns the hashes by which a call is known.
func (m *matcher) keys(r *request, on *path, cred wire.Auth) (content, rest uint64) {
	type key struct {
		path, user, args uint64
		proc             oncrpc.Proc
		xid              uint32
	}
	split := min(len(r.body), keyedArguments)
	k := key{on.hash, maphash.Bytes(m.seed, user(cred)), maphash.Bytes(m.seed, r.body[:split]), r.id, r.xid}
	return maphash.Comparable(m.seed, k), maphash.Bytes(m.seed, r.body[split:])
}

func (m *matcher) addCall(msg *message, h *wire.Call) {
	r := &m.request
	r.read(h, msg.cut, &m.procs)
	on := m.clients.path(ends{msg.from.Addr(), msg.to})
	flow := m.flow(msg.route, r.xid)
	content, rest := m.keys(r, on, h.Cred)
	alike := func(c *call) bool { return c != nil && c.content == content && (c.rest == rest || c.cut || msg.cut) }

	previous := m.window.byFlow.get(flow)
	if alike(previous) || previous != nil && previous.proc == r.proc && (previous.cut || msg.cut) {
		m.addCopy(previous, msg, on)
		return
	}
	slot, twin, earlier := m.findLeg(r, on, h.Cred, content)
	if !alike(twin) {
		twin = nil
	}
	// A connection that was open all along is more likely another client's than a redial.
	if twin != nil && (twin.flow == flow || twin.tcp && msg.tcp && msg.opened > twin.sent.order) {
		m.addCopy(twin, msg, on)
		m.window.remember(flow, twin, msg.at)
		return
	}

	c := m.window.newCall()
	*c = call{
		flow: flow, content: content, rest: rest, slot: slot, sent: msg.sighting, xid: r.xid, copies: 1,
		port: msg.from.Port(), wrapping: r.wrapping, effect: r.Effect, tcp: msg.tcp, cut: msg.cut, proc: r.proc, path: on,
	}
	if previous != nil && previous.replies == 0 {
		c.rival = previous
		previous.rival = nil
		previous.shared = true
	}
	if twin != nil {
		twin.shared = true
		c.shared = true
	}
	m.window.remember(flow, c, msg.at)
	if earlier != nil {
		c.hidden = earlier.hidden
	} else {
		c.hidden = !m.filter.passesCall(msg, r, m.list.began)
	}
	if c.hidden {
		return
	}
	m.report.Calls++
	m.report.Unanswered++
	c.proc.addCall()
	m.clients.row(on).addCall()
	m.timeline.at(msg.at) // which begins with the first call
	if earlier != nil {
		m.addReissue(earlier, c, msg)
	}
	m.list.addCall(c, msg, r)
	if twin != nil {
		m.list.addPossible(twin, c, r)
	}
}

func (m *matcher) addCopy(c *call, msg *message, on *path) {
	c.shared = true
	if c.hidden {
		c.copies++
		return
	}
	m.report.Calls++
	m.report.Retransmissions++
	c.proc.addCopy()
	m.clients.row(on).addCopy()
	m.timeline.at(msg.at).retries++
	m.noteCopy(c, msg)
	if c.whole != nil {
		m.noteCopy(c.whole, msg)
	}
	m.list.showCall(c, msg, &m.request)
}

// noteCopy adds a copy to the history and the listing of c.
func (m *matcher) noteCopy(c *call, msg *message) {
	c.copies++
	m.historyOf(c).addCopy(msg, &m.list.comments)
	m.judge(c)
	m.list.addCopy(c, msg, &m.request)
}

func (m *matcher) judge(c *call) {
	if c.whole != nil {
		c.history.judge(c, &m.uncounted)
	} else {
		c.history.judge(c, &m.report.Judgements)
	}
}

func (m *matcher) historyOf(c *call) *history {
	if c.history == nil {
		c.shared = true
		c.history = newHistory(c, &m.list.comments)
	}
	return c.history
}

func (m *matcher) addReply(msg *message, h *wire.Reply, plausible bool) bool {
	c := m.window.byFlow.get(m.flow(msg.reverse(), h.XID))
	if c == nil && !plausible {
		return false
	}
	if c != nil && c.rival != nil && c.replies >= c.copies {
		rival := c.rival
		c.rival = nil
		c = rival
	}
	switch {
	case c == nil && m.filter.passesOrphan(msg, m.list.began):
		m.report.Replies++
		m.report.Orphans++
		m.list.showOrphan(msg, h)
	case c != nil && c.hidden: // it still shows the usual latency, so that a filter changes no cause
		if c.replies == 0 {
			c.reply.at = msg.at
		}
		c.replies++
		c.noteUsual()
	case c != nil:
		m.addMatchedReply(c, msg, h)
	}
	return true
}

func (m *matcher) addMatchedReply(c *call, msg *message, h *wire.Reply) {
	r := readResponse(c, h, msg.cut)
	// The verifier is left out: it may change with each transmission.
	hash := maphash.Bytes(m.seed, r.Essence) ^ maphash.Comparable(m.seed, [...]uint32{h.Status, h.Low, h.High, h.Auth})
	a := pastReply{sighting: msg.sighting, hash: hash, size: int32(len(msg.bytes)), port: msg.to.Port(), cut: msg.cut, outcome: r.Outcome}
	m.report.Replies++
	if r.Outcome != wellknown.Succeeded {
		c.proc.addFailure(r.failure())
	}
	if c.replies == 0 {
		a.kept = m.list.journal.keep(msg.bytes, maxDecoded)
		m.addLatency(c, max(0, time.Duration(msg.at-c.sent.at)))
	}
	differed := c.differs
	differs := m.noteReply(c, msg, &r, &a)
	if differs && !differed {
		m.report.Differing++
	}
	if c.whole != nil {
		m.noteReply(c.whole, msg, &r, &a)
	}
	c.noteUsual()
	m.list.checkReply(c, msg, &r, differs)
}

// noteUsual takes the latency of c for how long the server takes, if nothing went missing.
func (c *call) noteUsual() {
	if c.replies == c.copies {
		latency := time.Duration(c.reply.at - c.sent.at)
		c.proc.usual.add(latency)
		c.path.usual.add(latency)
	}
}

// noteReply adds a reply to c, and reports whether it differs from the first.
func (m *matcher) noteReply(c *call, msg *message, r *response, a *pastReply) (differs bool) {
	if c.replies == 0 {
		c.reply = *a
	}
	differs = c.reply.differsFrom(a)
	if differs {
		m.historyOf(c)
		c.differs = true
	}
	c.replies++
	if c.history != nil {
		c.history.addReply(a, &m.list.comments)
		m.judge(c)
		m.list.addReply(c, msg, r, a, differs)
	}
	return differs
}

func (m *matcher) addLatency(c *call, latency time.Duration) {
	m.report.Unanswered--
	c.proc.addLatency(latency, c.copies)
	m.clients.row(c.path).addLatency(latency, c.copies)
	m.timeline.at(c.sent.at).addLatency(latency)
	m.list.offerSlow(c, latency)
}

// differsFrom is false where a hole or a snap length leaves it in doubt.
func (a *pastReply) differsFrom(other *pastReply) bool {
	if a.size == other.size || !a.cut && !other.cut {
		return a.hash != other.hash
	}
	// The shorter shows no status if it seems a success, unless it is whole.
	shorter, longer := a, other
	if a.size > other.size {
		shorter, longer = other, a
	}
	return !shorter.cut || shorter.outcome != wellknown.Succeeded && shorter.outcome != longer.outcome
}

func (m *matcher) fill(report *Report) {
	report.Harmful = report.Verdicts[Harmful]
	report.Procedures = m.procs.table()
	report.Clients = m.clients.table()
	report.timeline = m.timeline
	report.began = m.list.began
	report.filtered = m.filter.hid
	report.completeKeys()
	m.list.fill(report)
}
