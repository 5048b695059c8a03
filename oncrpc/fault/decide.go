package fault

import (
	"cmp"
	"fmt"
	"maps"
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

// Totals count what a [Proxy] has seen and done since it started.
type Totals struct {
	Calls   uint64            `json:"calls"`
	Replies uint64            `json:"replies"`
	Faults  map[Action]uint64 `json:"faults"` // how often each action was taken
}

// Totals returns the counts so far.
func (p *Proxy) Totals() Totals {
	p.mu.Lock()
	defer p.mu.Unlock()
	totals := p.totals
	totals.Faults = maps.Clone(totals.Faults)
	return totals
}

// SetRules replaces the rules. Their counts, their random choices and their clock start
// afresh. Clients keep their connections and ports, and held messages stay held.
func (p *Proxy) SetRules(rules []Rule) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = activate(rules, p.config.Seed)
	p.rulesSince = time.Now()
	p.dice = rand.New(rand.NewPCG(p.config.Seed, damageStream))
}

// isHarmless reports whether no message can meet a fault.
func (p *Proxy) isHarmless() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.rules) == 0 && p.config.Script == nil
}

// An activeRule has dice of its own, so that adding a rule after it does not
// change what it hits.
type activeRule struct {
	Rule
	dice      *rand.Rand // for p=
	timeDice  *rand.Rand // for a range in by=
	matched   uint64
	burstLeft uint64
}

// The second halves of the dice's seeds. A rule's dice for p= have its index.
const (
	timeStreams  = 1 << 32
	damageStream = 2 << 32
)

func activate(rules []Rule, seed uint64) []activeRule {
	active := make([]activeRule, len(rules))
	for i, r := range rules {
		active[i] = activeRule{
			Rule:     r,
			dice:     rand.New(rand.NewPCG(seed, uint64(i))),
			timeDice: rand.New(rand.NewPCG(seed, timeStreams+uint64(i))),
		}
	}
	return active
}

// hits counts m if it matches, and reports whether it meets the rule's fault.
func (r *activeRule) hits(m *Message, known bool) bool {
	if !r.matches(m, known) {
		return false
	}
	r.matched++
	if r.burstLeft > 0 {
		r.burstLeft--
		return true
	}
	eligible := r.matched > r.after && (r.first == 0 || r.matched-r.after <= r.first)
	if !eligible || r.dice.Float64() >= r.chance {
		return false
	}
	r.burstLeft = max(r.burst, 1) - 1
	return true
}

// decide returns m's faults, and reports them. A fault that loses m comes alone.
// known says whether m.Proc is, and a message that is under way meets no fault.
func (p *Proxy) decide(m *Message, known, underWay bool) []Fault {
	var faults []Fault
	p.mu.Lock()
	number := p.count(m)
	if !underWay {
		faults = p.applyRules(m, known)
	}
	p.mu.Unlock()
	if p.config.Script != nil {
		faults = append(faults, p.config.Script(*m)...)
		faults = slices.DeleteFunc(faults, func(f Fault) bool { return !f.appliesTo(m) })
	}
	if i := index(faults, Reset); i >= 0 {
		faults = faults[i : i+1]
	} else if i := index(faults, Drop); i >= 0 {
		faults = faults[i : i+1]
	}
	p.report(m, faults)
	p.gates.open(p.ctx, number)
	return faults
}

// count adds m to the totals, and returns its number. p.mu is held.
func (p *Proxy) count(m *Message) uint64 {
	if m.Reply {
		p.totals.Replies++
	} else {
		p.totals.Calls++
	}
	return p.totals.Calls + p.totals.Replies
}

// applyRules shows m to every rule. p.mu is held.
func (p *Proxy) applyRules(m *Message, known bool) (faults []Fault) {
	age := time.Since(p.rulesSince)
	for i := range p.rules {
		r := &p.rules[i]
		if age < r.from || r.until != 0 && age >= r.until || !r.hits(m, known) {
			continue
		}
		f := r.fault
		if r.spread > 0 {
			f.By += time.Duration(r.timeDice.Int64N(int64(r.spread)))
		}
		if r.behind > 0 {
			f.Until = p.gates.at(p.totals.Calls + p.totals.Replies + r.behind + 1)
		}
		faults = append(faults, f)
	}
	return faults
}

func index(faults []Fault, a Action) int {
	return slices.IndexFunc(faults, func(f Fault) bool { return f.Action == a })
}

func has(faults []Fault, a Action) bool { return index(faults, a) >= 0 }

func (p *Proxy) report(m *Message, faults []Fault) {
	now := time.Now()
	x := oncrpc.Exchange{Peer: m.Client, XID: m.XID, Proc: m.Proc, Received: now, Answered: now}
	if m.Reply {
		x.Reply = m.Bytes
	} else {
		x.Call = m.Bytes
	}
	var names []string
	for _, f := range faults {
		p.mu.Lock()
		p.totals.Faults[f.Action]++
		p.mu.Unlock()
		names = append(names, string(outcomes[f.Action]))
	}
	if p.config.Observer != nil {
		x.Outcome = cmp.Or(oncrpc.Outcome(strings.Join(names, ", ")), Forwarded)
		p.config.Observer.Observe(&x)
	}
	// The log comes last, so that whatever its reader does next is observed after this message.
	for _, f := range faults {
		attrs := []any{"client", m.Client.Addr, "transport", m.Client.Transport, "xid", fmt.Sprintf("%#08x", m.XID),
			"prog", m.Proc.Program, "vers", m.Proc.Version, "proc", m.Proc.Procedure}
		if f.By > 0 {
			attrs = append(attrs, "by", f.By)
		}
		p.log.Info(string(f.Action)+" "+kindName(m.Reply), attrs...)
	}
}

func kindName(reply bool) string {
	if reply {
		return "reply"
	}
	return "call"
}
