package history

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Verdict is what Check decided.
type Verdict string

// The verdicts. Undecided is not a pass.
const (
	Linearizable    Verdict = "linearizable"
	NotLinearizable Verdict = "not linearizable"
	Undecided       Verdict = "undecided"
)

// A Report is the verdict on a history, with its grounds.
type Report struct {
	Verdict    Verdict
	Operations int
	Pending    int
	Parts      []Part // violations first, then the undecided
}

// A Part is the verdict on operations that are independent of all others.
type Part struct {
	Subject string // such as `key "k"` or `ids`
	Verdict Verdict
	Ops     []*Op // in order of call
	Order   []*Op // the longest order found, without the pending operations

	// The rest is about a violation.
	State  string   // what Order leaves
	Stuck  []*Op    // what cannot be ordered next
	Misfit *Op      // the one of Stuck whose own reply does not fit; the others wait for it
	Repeat *Repeat  // a write that ran twice, if the replies show one
	Clues  []string // about the reply of Misfit

	quoter quoter
	slacks []slack // of the flips in Order, for a single key
}

// AtFault returns the operation to blame for a violation: a write that ran twice,
// or else the one whose reply does not fit.
func (p Part) AtFault() *Op {
	if p.Repeat != nil {
		return p.Repeat.Write
	}
	return p.Misfit
}

// Check decides whether ops is linearizable. When ctx ends, it is Undecided,
// unless a violation is already known. The Report points into ops.
func Check(ctx context.Context, ops []Op) Report {
	report := Report{Verdict: Linearizable, Operations: len(ops)}
	for i := range ops {
		o := &ops[i]
		if o.Pending() {
			report.Pending++
		} else if o.Kind == List && o.ok() && !o.wellFormed() {
			report.add([]Part{{Subject: "a list", Verdict: NotLinearizable, Ops: []*Op{o}, Stuck: []*Op{o}, Misfit: o,
				State: "its keys are out of order, or not the ones asked for"}})
		}
	}
	if report.Verdict != Linearizable {
		return report
	}
	single, joint := split(ops)
	report.add(checkAll(ctx, single, nil))
	if report.Verdict == Linearizable {
		report.add(checkAll(ctx, joint, report.Parts))
	}
	report.Parts = slices.DeleteFunc(report.Parts, func(p Part) bool { return len(p.Ops) == 0 })
	severity := map[Verdict]int{NotLinearizable: -2, Undecided: -1}
	slices.SortStableFunc(report.Parts, func(a, b Part) int { return cmp.Compare(severity[a.Verdict], severity[b.Verdict]) })
	return report
}

func (r *Report) add(parts []Part) {
	r.Parts = append(r.Parts, parts...)
	for _, p := range parts {
		if p.Verdict != Linearizable && r.Verdict != NotLinearizable {
			r.Verdict = p.Verdict
		}
	}
}

// grace is how long the other searches go on once a violation settles the verdict.
const grace = 2 * time.Second

// checkAll takes the parts of the single keys, to check joint partitions.
func checkAll(ctx context.Context, partitions []partition, single []Part) []Part {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	settled := sync.OnceFunc(func() { time.AfterFunc(grace, cancel) })
	parts := make([]Part, len(partitions))
	var group errgroup.Group
	// Each search holds memory, but a hard key should not keep the rest waiting.
	group.SetLimit(min(2*runtime.GOMAXPROCS(0), 8))
	for i, p := range partitions {
		group.Go(func() error {
			parts[i] = p.check(ctx, single)
			if parts[i].Verdict == NotLinearizable {
				settled()
			}
			return nil
		})
	}
	group.Wait()
	return parts
}

func (p partition) check(ctx context.Context, single []Part) Part {
	if easier, ok := p.relaxed(); ok {
		if part := easier.check(ctx, nil); part.Verdict == NotLinearizable {
			return part
		}
	}
	s := search{ctx: ctx, events: p.events()}
	part := Part{Subject: p.subject(), Verdict: Linearizable}
	var keys [][]slack
	for _, i := range p.alone {
		keys = append(keys, single[i].slacks)
	}
	if keys != nil && orderLists(ctx, s.events, keys) {
		return part // It has no Ops to draw: those of its keys are.
	}
	s.step = s.stepCells
	part.Verdict = s.run(&state{cells: slices.Repeat([]cell{{worlds: []world{{}}}}, len(p.ops))})
	part.Ops = opsOf(s.events)
	part.Order = slices.DeleteFunc(opsOf(s.deepest.order()), (*Op).Pending)
	if part.Verdict == Linearizable && len(p.keys) == 1 {
		part.slacks = slacks(s.deepest)
	}
	if part.Verdict == NotLinearizable {
		part.diagnose(p, s.deepest, unordered(s.events, s.deepest, nil))
	}
	return part
}

func opsOf(events []*event) []*Op {
	ops := make([]*Op, len(events))
	for i, e := range events {
		ops[i] = e.op
	}
	return ops
}

// namedKeys is how many of a partition's keys a report spells out.
const namedKeys = 4

func (p partition) subject() string {
	switch len(p.keys) {
	case 0:
		return "ids"
	case 1:
		return "key " + p.names.quote(p.keys[0])
	}
	return fmt.Sprintf("%d keys listed together, from %s", len(p.keys), p.names.quote(p.keys[0]))
}

func (p partition) describe(s *state, q quoter) string {
	if len(p.keys) == 0 {
		return fmt.Sprintf("the next id must be above %d", s.cells[0].worlds[0].revision)
	}
	var facts []string
	for i, key := range p.keys[:min(len(p.keys), namedKeys)] {
		facts = append(facts, fmt.Sprintf("%s is %s", p.names.quote(key), s.cells[i].worlds[0].describe(q)))
	}
	return strings.Join(facts, ", ")
}
