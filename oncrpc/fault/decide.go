package fault

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// A Message is a call or a reply, as the client sends it or would receive it.
type Message struct {
	Client oncrpc.Peer
	Reply  bool
	XID    uint32
	Proc   oncrpc.Proc // a reply's is its call's, or zero if the proxy saw none
	Bytes  []byte      // the whole message, without record marks
}

// Forwarded is the outcome, for an observer, of a message that met no fault.
const Forwarded oncrpc.Outcome = "forwarded"

// An activeRule has dice of its own, so that adding a rule after it does not
// change what it hits.
type activeRule struct {
	Rule
	dice    *rand.Rand
	matched uint64
}

func activate(rules []Rule, seed uint64) []activeRule {
	active := make([]activeRule, len(rules))
	for i, r := range rules {
		active[i] = activeRule{Rule: r, dice: rand.New(rand.NewPCG(seed, uint64(i)))}
	}
	return active
}

func (r *activeRule) hits(m *Message, known bool) bool {
	if !r.matches(m, known) {
		return false
	}
	r.matched++
	return (r.first == 0 || r.matched <= r.first) && r.dice.Float64() < r.chance
}

// decide returns m's faults, and reports them. A fault that loses m comes alone.
func (p *Proxy) decide(m *Message, known bool) []Fault {
	var faults []Fault
	p.mu.Lock()
	for i := range p.rules {
		if r := &p.rules[i]; r.hits(m, known) {
			faults = append(faults, r.fault)
		}
	}
	p.mu.Unlock()
	if p.config.Script != nil {
		faults = append(faults, p.config.Script(*m)...)
		faults = slices.DeleteFunc(faults, func(f Fault) bool { return !f.appliesTo(m) })
	}
	if i := cmp.Or(index(faults, Reset)+1, index(faults, Drop)+1) - 1; i >= 0 {
		faults = faults[i : i+1]
	}
	p.report(m, faults)
	return faults
}

func index(faults []Fault, a Action) int {
	return slices.IndexFunc(faults, func(f Fault) bool { return f.Action == a })
}

func (p *Proxy) report(m *Message, faults []Fault) {
	x := oncrpc.Exchange{Peer: m.Client, XID: m.XID, Proc: m.Proc, Received: time.Now(), Call: m.Bytes}
	kind := "call"
	if x.Answered = x.Received; m.Reply {
		kind, x.Call, x.Reply = "reply", nil, m.Bytes
	}
	var names []string
	for _, f := range faults {
		names = append(names, string(outcomes[f.Action]))
		attrs := []any{"client", m.Client.Addr, "transport", m.Client.Transport, "xid", fmt.Sprintf("%#08x", m.XID),
			"prog", m.Proc.Program, "vers", m.Proc.Version, "proc", m.Proc.Procedure}
		if f.By > 0 {
			attrs = append(attrs, "by", f.By)
		}
		p.log.Info(string(f.Action)+" "+kind, attrs...)
	}
	if p.config.Observer != nil {
		x.Outcome = cmp.Or(oncrpc.Outcome(strings.Join(names, ", ")), Forwarded)
		p.config.Observer.Observe(&x)
	}
}
