package idl

import "iter"

// declareNumbers makes the names of versions and procedures into constants. As
// RFC 5531 has it, they need be unique only in their program or version.
func (r *resolver) declareNumbers(prog *Program) {
	declare := func(scope map[string]*Decl, d *Decl, number *expr) {
		declareIn(scope, d)
		switch c := r.constants[d.Name]; {
		case c == nil:
			r.constants[d.Name] = &constant{exprs: []*expr{number}}
		case r.declared[d.Name] != nil && r.types[d.Name] == nil:
			declareIn(r.declared, d)
		default:
			c.exprs = append(c.exprs, number)
		}
	}
	versions := map[string]*Decl{}
	for _, v := range prog.Versions {
		declare(versions, &v.Decl, v.number)
		procedures := map[string]*Decl{}
		for _, proc := range v.Procedures {
			declare(procedures, &proc.Decl, proc.number)
		}
	}
}

func (r *resolver) resolveProgram(prog *Program) {
	number := func(taken map[int64]*Decl, d *Decl, e *expr) uint32 {
		n := r.unsigned(e, "the number of "+d.Name).N
		if first := taken[n]; first != nil {
			fail(e.pos, "duplicate number %d: %s has it, at %v", n, first.Name, first.Pos)
		}
		taken[n] = d
		return uint32(n)
	}
	prog.Number = number(map[int64]*Decl{}, &prog.Decl, prog.number)
	versions := map[int64]*Decl{}
	for _, v := range prog.Versions {
		v.Number = number(versions, &v.Decl, v.number)
		procedures := map[int64]*Decl{}
		for _, proc := range v.Procedures {
			proc.Number = number(procedures, &proc.Decl, proc.number)
			proc.Result = r.resolveUse(proc.Result)
			for i, arg := range proc.Args {
				proc.Args[i] = r.resolveUse(arg)
			}
		}
	}
}

// Literal returns the program's number as it was written, if it was written as one.
func (p *Program) Literal() string { return p.number.literal() }

func (s *Spec) procedures() iter.Seq[*Procedure] {
	return func(yield func(*Procedure) bool) {
		for _, prog := range s.Programs {
			for _, v := range prog.Versions {
				for _, proc := range v.Procedures {
					if !yield(proc) {
						return
					}
				}
			}
		}
	}
}
