package fault

import (
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// A trace is the messages of one run, and its result.
type trace struct {
	failure error

	mu       sync.Mutex
	messages int
	steps    []step // the first maxBehind messages
	counts   map[class]int
	calls    map[tracedCall]int // the step of each call's latest copy
}

// A class is the messages among which a rule's nth= counts. Counting by procedure
// keeps a rule on its message when other calls come and go.
type class struct {
	reply     bool
	proc      oncrpc.Proc
	transport oncrpc.Transport
}

type step struct {
	class
	nth     int
	call    int // the step of a reply's call, or -1
	outcome oncrpc.Outcome
}

type tracedCall struct {
	client    origin
	transport oncrpc.Transport
	xid       uint32
}

func newTrace() *trace { return &trace{counts: map[class]int{}, calls: map[tracedCall]int{}} }

func (t *trace) Closed(oncrpc.Peer) {}

func (t *trace) Observe(x *oncrpc.Exchange) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.messages++
	if len(t.steps) == maxBehind {
		return
	}
	s := step{class: class{x.Reply != nil, x.Proc, x.Peer.Transport}, call: -1, outcome: x.Outcome}
	t.counts[s.class]++
	s.nth = t.counts[s.class]
	id := tracedCall{originOf(x.Peer), x.Peer.Transport, x.XID}
	if !s.reply {
		t.calls[id] = len(t.steps)
	} else if call, ok := t.calls[id]; ok {
		s.call = call
	}
	t.steps = append(t.steps, s)
}

// furtherFaults yields the rules of each fault that the run could meet at its last
// fault or later. Faults before that are found from their own runs.
func (t *trace) furtherFaults() iter.Seq[[]string] {
	start, lastCall := 0, 0
	for i, s := range t.steps {
		if s.outcome != Forwarded {
			start = i
		}
		if !s.reply {
			lastCall = i
		}
	}
	return func(yield func([]string) bool) {
		for i := start; i < len(t.steps); i++ {
			for _, fault := range t.faultsAt(i, lastCall) {
				if !yield(fault) {
					return
				}
			}
		}
	}
}

func (t *trace) faultsAt(i, lastCall int) [][]string {
	s := t.steps[i]
	if s.outcome == outcomes[Drop] || s.outcome == outcomes[Reset] || s.reply && s.call < 0 {
		return nil
	}
	lost := t.rule(Drop, s)
	faults := [][]string{{lost}, {t.rule(Duplicate, s)}}
	for _, wait := range t.lateness(i, lastCall) {
		faults = append(faults, []string{t.rule(Duplicate, s) + " " + wait})
	}
	if s.transport == oncrpc.TCP {
		lost = t.rule(Reset, s) // Stock clients retry on TCP only after this.
		faults = append(faults, []string{lost})
	}
	if s.reply {
		// It is the first copy that takes the odd port. To the server that is the
		// same, and which later call will be the retry cannot be known.
		faults = append(faults, []string{lost, t.rule(NewPort, t.steps[s.call])})
	}
	return faults
}

// lateness returns the keys that make a copy of step i arrive when it can do harm:
// as the next call is answered, and for a call also just before the last call,
// which is likely to be the one that checks the outcome.
func (t *trace) lateness(i, lastCall int) []string {
	var moments []int
	if next := slices.IndexFunc(t.steps[i:], func(s step) bool { return s.call > i }); next >= 0 {
		moments = append(moments, i+next)
	}
	if !t.steps[i].reply && lastCall > i+1 {
		// No call comes between a reply and the message after it, so one try does for both.
		moments = slices.DeleteFunc(moments, func(moment int) bool { return moment == lastCall-1 })
		moments = append(moments, lastCall)
	}
	var keys []string
	for _, moment := range moments {
		keys = append(keys, fmt.Sprint("behind=", moment-i-1))
	}
	if keys == nil {
		return []string{"by=100ms"} // There is no later message to wait for.
	}
	return keys
}

// rule returns the rule that hits s and no other message.
func (t *trace) rule(action Action, s step) string {
	text := fmt.Sprintf("%s %s prog=%d vers=%d proc=%d", action, kindName(s.reply), s.proc.Program, s.proc.Version, s.proc.Procedure)
	udp, tcp := s.class, s.class
	udp.transport = oncrpc.UDP
	tcp.transport = oncrpc.TCP
	if t.counts[udp] > 0 && t.counts[tcp] > 0 {
		text += fmt.Sprint(" transport=", s.transport)
	}
	return fmt.Sprint(text, " nth=", s.nth)
}
