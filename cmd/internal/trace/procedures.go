package trace

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
)

const (
	maxProcedures = 256 // rows in the table; the rest share one
	maxLatency    = time.Hour
)

type procedureID struct{ program, version, procedure uint32 }

// A procedure gathers one row of the table.
type procedure struct {
	Name
	spec                               *idl.Procedure // nil if unknown
	calls, retransmissions, unanswered int
	latency                            *hdrhistogram.Histogram // in microseconds
	slowest                            int64
}

type procedures struct {
	spec  *idl.Spec
	rows  map[procedureID]*procedure
	other *procedure
}

func (t *procedures) get(id procedureID) *procedure {
	p := t.rows[id]
	switch {
	case p != nil:
	case len(t.rows) < maxProcedures:
		p = new(procedure)
		p.Name, p.spec = t.lookUp(id)
		t.rows[id] = p
	case t.other == nil:
		t.other = &procedure{Name: Name{ProgramName: "(others)"}}
		fallthrough
	default:
		p = t.other
	}
	return p
}

func (t *procedures) lookUp(id procedureID) (Name, *idl.Procedure) {
	name := Name{
		Program: id.program, Version: id.version, Procedure: id.procedure,
		ProgramName:   wellknown.Program(id.program),
		ProcedureName: wellknown.Procedure(id.program, id.version, id.procedure),
	}
	for _, program := range t.spec.Programs {
		if program.Number != id.program {
			continue
		}
		name.ProgramName = program.Name
		for _, version := range program.Versions {
			for _, p := range version.Procedures {
				if version.Number == id.version && p.Number == id.procedure {
					name.ProcedureName = p.Name
					return name, p
				}
			}
		}
	}
	return name, nil
}

func (p *procedure) answered(nanoseconds int64) {
	if p.latency == nil {
		p.latency = hdrhistogram.New(1, maxLatency.Microseconds(), 2)
	}
	micros := max(time.Duration(nanoseconds), 0).Microseconds()
	p.latency.RecordValue(min(micros, maxLatency.Microseconds()))
	p.slowest = max(p.slowest, micros)
	p.unanswered--
}

func (t *procedures) table() []Row {
	all := slices.SortedFunc(maps.Values(t.rows), func(a, b *procedure) int {
		return cmp.Or(cmp.Compare(a.Program, b.Program), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Procedure, b.Procedure))
	})
	if t.other != nil {
		all = append(all, t.other)
	}
	rows := make([]Row, len(all))
	for i, p := range all {
		rows[i] = Row{Name: p.Name, Calls: p.calls, Retransmissions: p.retransmissions, Unanswered: p.unanswered}
		if p.latency != nil {
			at := func(percent float64) int64 { return min(p.latency.ValueAtPercentile(percent), p.slowest) }
			rows[i].Latency = &Latency{P50: at(50), P90: at(90), P99: at(99), Max: p.slowest}
		}
	}
	return rows
}
