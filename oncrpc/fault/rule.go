package fault

import (
	"net/netip"
	"slices"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// An Action is a way for a message to go wrong.
type Action string

// The actions. NewPort and NewXID apply to calls only, and the client sees no
// sign of them. Reset applies to TCP only.
const (
	Drop      Action = "drop"      // the message is lost
	Duplicate Action = "duplicate" // a copy follows it
	Delay     Action = "delay"     // it waits, and later messages overtake it
	Reset     Action = "reset"     // it is lost, and its connection is reset
	NewPort   Action = "new-port"  // it reaches the server from a fresh socket
	NewXID    Action = "new-xid"   // it reaches the server with a fresh XID
	Truncate  Action = "truncate"  // it loses the second half of its arguments or results
	Corrupt   Action = "corrupt"   // one bit of its arguments or results is flipped
)

var outcomes = map[Action]oncrpc.Outcome{
	Drop: "dropped", Duplicate: "duplicated", Delay: "delayed", Reset: "reset",
	NewPort: "new-port", NewXID: "new-xid", Truncate: "truncated", Corrupt: "corrupted",
}

// A Fault is what happens to one message.
type Fault struct {
	Action Action

	// By is how long Delay holds the message, or Duplicate its copy.
	By time.Duration

	// Until, if not nil, holds it further until the channel is closed. It lets a
	// test order messages by events rather than by the clock.
	Until <-chan struct{}
}

func (f Fault) appliesTo(m *Message) bool {
	switch f.Action {
	case Reset:
		return m.Client.Transport == oncrpc.TCP
	case NewPort, NewXID:
		return !m.Reply
	}
	return outcomes[f.Action] != ""
}

// A Rule says which messages meet a fault. Make one with [ParseRule].
type Rule struct {
	text   string
	fault  Fault
	spread time.Duration // of a range in by=
	behind uint64

	// What matches. A zero value matches everything.
	reply                       bool
	program, version, procedure *uint32
	named                       *[]oncrpc.Proc // a pointer, so that rules can be compared
	hosts                       netip.Prefix
	port                        uint16
	transport                   *oncrpc.Transport
	from, until                 time.Duration

	// Which matches are hit.
	after  uint64
	first  uint64 // 0 for all
	chance float64
	burst  uint64
}

// String returns the rule as it was written.
func (r Rule) String() string { return r.text }

// matches takes known to say whether m.Proc is.
func (r *Rule) matches(m *Message, known bool) bool {
	is := func(want *uint32, got uint32) bool { return want == nil || known && *want == got }
	return r.reply == m.Reply && r.fault.appliesTo(m) && r.matchesClient(&m.Client) &&
		is(r.program, m.Proc.Program) && is(r.version, m.Proc.Version) && is(r.procedure, m.Proc.Procedure) &&
		(r.named == nil || known && slices.Contains(*r.named, m.Proc))
}

func (r *Rule) matchesClient(client *oncrpc.Peer) bool {
	return (r.transport == nil || *r.transport == client.Transport) &&
		(r.port == 0 || r.port == client.Addr.Port()) &&
		(!r.hosts.IsValid() || r.hosts.Contains(client.Addr.Addr().WithZone("")))
}
