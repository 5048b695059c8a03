package trace

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	maxProcedures = 256 // rows in the table; the rest share one
	maxStatuses   = 128 // that a row counts by name

	othersName = "(others)"
)

// A procedure gathers one row of the table.
type procedure struct {
	Name
	tally
	failures map[string]int
	usual    recent

	spec     *idl.Procedure // nil if unknown
	rules    wellknown.Rules
	declared wellknown.Effect // by the user, or 0
	checked  int              // messages that were tried against spec
	misfit   bool             // one of them did not fit
}

type procedures struct {
	options Options
	rows    map[oncrpc.Proc]*procedure
	other   *procedure
}

func (t *procedures) get(id oncrpc.Proc) *procedure {
	p := t.rows[id]
	switch {
	case p != nil:
	case len(t.rows) < maxProcedures:
		p = t.lookUp(id)
		t.rows[id] = p
	case t.other == nil:
		t.other = &procedure{Name: Name{ProgramName: othersName}, rules: wellknown.NoRules}
		fallthrough
	default:
		p = t.other
	}
	return p
}

func (t *procedures) lookUp(id oncrpc.Proc) *procedure {
	p := &procedure{rules: wellknown.Lookup(id.Program, id.Version, id.Procedure)}
	p.Name = Name{
		Program: id.Program, Version: id.Version, Procedure: id.Procedure,
		ProgramName:   wellknown.Program(id.Program),
		ProcedureName: wellknown.Procedure(id.Program, id.Version, id.Procedure),
	}
	for _, program := range t.options.Spec.Programs {
		if program.Number == id.Program {
			p.useSpec(program)
		}
	}
	switch {
	case slices.ContainsFunc(t.options.Changes, p.isProcedure):
		p.declared = wellknown.Changes
	case slices.ContainsFunc(t.options.Reads, p.isProcedure):
		p.declared = wellknown.Reads
	}
	return p
}

// useSpec drops the well-known rules of a procedure that the spec calls something else: its number is borrowed.
func (p *procedure) useSpec(program *idl.Program) {
	usual := p.ProcedureName
	p.ProgramName = program.Name
	for _, version := range program.Versions {
		for _, defined := range version.Procedures {
			if version.Number == p.Version && defined.Number == p.Procedure {
				p.ProcedureName = defined.Name
				p.spec = defined
			}
		}
	}
	if p.Procedure != 0 && !strings.HasSuffix(strings.ToUpper(p.ProcedureName), usual) {
		p.rules = wellknown.NoRules
	}
}

// unused returns the declared procedures that no call was to, which may be misspelt.
func (t *procedures) unused() []string {
	return slices.DeleteFunc(slices.Concat(t.options.Reads, t.options.Changes), func(name string) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(t.rows)), func(p *procedure) bool { return p.isProcedure(name) })
	})
}

func (p *procedure) addFailure(status string) {
	if p.failures == nil {
		p.failures = map[string]int{}
	}
	if p.failures[status] == 0 && len(p.failures) >= maxStatuses {
		status = othersName
	}
	p.failures[status]++
}

func (t *procedures) table() []Row {
	all := slices.SortedFunc(maps.Values(t.rows), func(a, b *procedure) int {
		return cmp.Or(cmp.Compare(a.Program, b.Program), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Procedure, b.Procedure))
	})
	if t.other != nil {
		all = append(all, t.other)
	}
	rows, scratch := []Row{}, newHistogram()
	for _, p := range all {
		if p.calls > 0 { // or the filter hid them
			rows = append(rows, Row{Name: p.Name, Numbers: p.numbers(scratch), Failures: p.failures})
		}
	}
	return rows
}
