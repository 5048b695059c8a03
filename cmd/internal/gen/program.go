package gen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

func (g *generator) program(prog *idl.Program) {
	g.use("context", oncrpcPath)
	g.doc(&prog.Decl, "%s is the number of the program.", g.name[&prog.Decl])
	g.line("const %s = %s\n", g.name[&prog.Decl], cmp.Or(prog.Literal(), fmt.Sprint(prog.Number)))
	for _, v := range prog.Versions {
		g.notes(v.Notes)
		g.numbers(prog, v)
		g.server(prog, v)
		g.client(prog, v)
	}
	g.procedureTable(prog)
}

func (g *generator) procedureTable(prog *idl.Program) {
	g.line("// %s names the procedures of %s, for logs and metrics.", g.table[prog], g.name[&prog.Decl])
	g.line("var %s = map[oncrpc.Proc]string{", g.table[prog])
	for _, v := range prog.Versions {
		entry := func(number, name string) {
			g.line("{Program: %s, Version: %s, Procedure: %s}: %q,", g.name[&prog.Decl], g.name[&v.Decl], number, name)
		}
		if !slices.ContainsFunc(v.Procedures, isZero) {
			entry("0", "NULL") // the handler answers it all the same
		}
		for _, proc := range v.Procedures {
			entry(g.name[&proc.Decl], proc.Name)
		}
	}
	g.line("}\n")
}

func (g *generator) numbers(prog *idl.Program, v *idl.Version) {
	g.doc(&v.Decl, "Version %d of %s, and its procedures.", v.Number, g.name[&prog.Decl])
	g.line("const (")
	if !g.repeated[&v.Decl] {
		g.line("%s = %d\n", g.name[&v.Decl], v.Number)
	}
	for _, proc := range v.Procedures {
		if !g.repeated[&proc.Decl] {
			g.line("%s = %d", g.name[&proc.Decl], proc.Number)
		}
	}
	g.line(")\n")
}

func argName(proc *idl.Procedure, i int) string {
	if len(proc.Args) == 1 {
		return "arg"
	}
	return fmt.Sprint("arg", i+1)
}

// signature returns proc's method, whose parameters start with the given ones.
func (g *generator) signature(proc *idl.Procedure, params ...string) string {
	for i, arg := range proc.Args {
		params = append(params, argName(proc, i)+" "+g.goType(arg))
	}
	results := "error"
	if proc.Result.Kind != idl.Void {
		results = "(" + g.goType(proc.Result) + ", error)"
	}
	return fmt.Sprintf("%s(%s) %s", g.method[proc], strings.Join(params, ", "), results)
}
