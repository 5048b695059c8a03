package lab

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/cmd/internal/sequence"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// A tap watches one proxy. It sees every reply, lost ones too, and every change
// gives a key a new revision: so a write ran as often as its replies carried a
// revision that none had before. That needs no help from the server under test.
type tap struct {
	*network
	server string
}

// A tally is what became of the copies of one write.
type tally struct {
	write                    request
	sent, answered, executed int
	declined                 int // copies that the store examined, and that changed nothing
}

type revision struct {
	store, key string
	number     uint64
}

func (n *network) tap(server string) tap {
	if server != "" {
		n.locked(func() { n.diagram.servers = append(n.diagram.servers, server) })
	}
	return tap{n, server}
}

func (n *network) tally(value string) *tally {
	if n.tallies[value] == nil {
		n.tallies[value] = &tally{}
	}
	return n.tallies[value]
}

// studyWorst makes the write that ran most often the one under study, or among
// equals the one sent most often, and leaves only it in the diagram. It returns
// how many writes ran more than once.
func (n *network) studyWorst() (repeated int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, value := range slices.Sorted(maps.Keys(n.tallies)) {
		t, worst := n.tallies[value], n.tally(n.subject)
		if cmp.Or(t.executed-worst.executed, t.sent-worst.sent) > 0 {
			n.subject = value
		}
		if t.executed > 1 {
			repeated++
		}
	}
	n.diagram.steps = slices.DeleteFunc(n.diagram.steps, func(s step) bool { return s.about != n.subject })
	n.over = true
	return repeated
}

func (t tap) Closed(oncrpc.Peer) {}

func (t tap) Observe(m *oncrpc.Exchange) {
	t.mu.Lock()
	defer t.mu.Unlock()
	x := t.exchange(callID{m.Peer.Addr, t.server, m.XID}, m.Call)
	if x != nil && m.Call != nil && m.Outcome == "dropped" && x.isSurplus() {
		return
	}
	t.record(m, x)
	if x != nil && m.Call == nil && !x.writes() {
		t.recording.deduce(x.content, oncrpc.Executed)
	}
	if t.over || x == nil || x.label == "" {
		return
	}
	s := step{Step: sequence.Step{From: x.client, To: cmp.Or(t.server, cacheLane), Label: x.label}, about: x.value}
	if !x.writes() {
		s.To = cmp.Or(t.server, storeLane)
	}
	if m.Outcome != fault.Forwarded {
		s.Fault = string(m.Outcome)
		s.Stopped = delivered(m.Outcome) == 0
	}
	if m.Call == nil {
		t.sawReply(x, s, m.Reply)
	} else if !x.unseen {
		t.sawCall(x, s)
	}
}

// isSurplus reports whether the latest copy is one that a client's timer added
// while the experiment waited. How many there are depends on the machine.
func (x *exchange) isSurplus() bool { return x.unseen && (x.copies > 1 || x.label != "") }

func (t tap) record(m *oncrpc.Exchange, x *exchange) {
	p := passage{Exchange: *m, late: t.over}
	if x != nil {
		p.held = x.held
		if x.writes() {
			p.tally = t.tally(x.value)
		}
	}
	t.recording.add(p)
}

func (t tap) sawCall(x *exchange, s step) {
	if x.writes() {
		t.tally(x.value).write = x.request
		t.tally(x.value).sent += delivered(oncrpc.Outcome(s.Fault))
	}
	x.shown++
	if x.shown > 1 {
		s.Label = "retry: " + s.Label
	}
	s.Kind = sequence.Call
	s.Stopped = s.Stopped || x.held
	t.draw(x, s)
}

func (t tap) sawReply(x *exchange, s step, reply []byte) {
	result, label := x.decodeReply(reply)
	if x.writes() {
		t.draw(x, t.count(x, result, s))
		if t.server != "" && !t.replicated && s.Fault == "" && result.Status == kvprog.KV_OK {
			return // Among several stores, a note of the write says enough.
		}
	}
	s.Kind = sequence.Reply
	s.From, s.To = s.To, s.From
	s.Label = label
	t.draw(x, s)
}

// count tallies the reply to a write, and returns what the server must have done.
func (t tap) count(x *exchange, result kvprog.KVResult, call step) step {
	tally, rev := t.tally(x.value), revision{t.server, x.key, result.Entry.Revision}
	if t.replicated {
		rev.store = ""
	}
	tally.answered++
	s := step{Step: sequence.Step{Kind: sequence.Good, From: call.To, To: call.To}, about: x.value}
	outcome := oncrpc.Executed
	maker, made := t.revisions[rev]
	switch {
	case result.Status == kvprog.KV_EXIST || result.Status == kvprog.KV_CONFLICT:
		tally.declined++
		s.Kind = sequence.Note
		s.Label = "changes nothing"
		if tally.executed > 0 {
			s.Harmful = true
			s.Label = "trips over its own write"
		}
	case result.Status != kvprog.KV_OK:
		s.Kind = sequence.Note
		s.Label = "does not run"
		outcome = oncrpc.Refused(result.Status.String())
	case made && maker != x.client:
		s.Kind = sequence.Note
		s.Harmful = true
		s.Label = "replays " + maker + "'s reply"
		outcome = oncrpc.Replayed
	case made && x.kind == history.Create:
		tally.declined++
		s.Label = "knows the verifier"
	case made:
		s.Label = "replays its reply"
		outcome = oncrpc.Replayed
	default:
		t.revisions[rev] = x.client
		tally.executed++
		s.Kind = sequence.Run
		s.To = cmp.Or(t.server, storeLane)
		s.Label = "runs"
		if tally.executed > 1 && (len(t.diagram.servers) < 2 || t.replicated) {
			s.Harmful = true
			s.Label = "runs again"
		}
	}
	t.recording.deduce(x.content, outcome)
	return s
}

func (t tap) draw(x *exchange, s step) {
	if x.drawn {
		t.diagram.add(s, x.client)
	}
}
