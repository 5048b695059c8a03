package gen

import (
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

func isZero(proc *idl.Procedure) bool { return proc.Number == 0 }

func isPing(proc *idl.Procedure) bool {
	return isZero(proc) && len(proc.Args) == 0 && proc.Result.Kind == idl.Void
}

func (g *generator) server(prog *idl.Program, v *idl.Version) {
	stubs := g.stubs[v]
	served := slices.DeleteFunc(slices.Clone(v.Procedures), isPing)

	g.line("// %s is what a server of %s implements.", stubs.server, g.name[&v.Decl])
	g.line("// A method's error is returned as an [oncrpc.Handler]'s would be.")
	g.line("type %s interface {", stubs.server)
	for _, proc := range served {
		g.item(&proc.Decl, g.signature(proc, "ctx context.Context", "call *oncrpc.Call"))
	}
	g.line("}\n")
	g.unimplementedServer(v, served)

	g.line("// %s returns the handler for version %s of %s.", stubs.newHandler, g.name[&v.Decl], g.name[&prog.Decl])
	g.line("// Arguments that do not decode are refused before a method of s runs.")
	g.line("func %s(s %s) oncrpc.Handler {", stubs.newHandler, stubs.server)
	g.line("return oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {")
	if slices.ContainsFunc(served, func(proc *idl.Procedure) bool { return len(proc.Args) > 0 }) {
		g.line("d, e := &call.Args, &call.Reply")
	} else {
		g.line("e := &call.Reply")
	}
	g.line("switch call.Proc.Procedure {")
	if !slices.ContainsFunc(served, isZero) {
		g.line("case 0: // a ping needs no method")
	}
	for _, proc := range served {
		g.line("case %s:", g.name[&proc.Decl])
		g.dispatch(proc)
	}
	g.line("default:\nreturn oncrpc.ErrProcUnavail\n}")
	g.line("return e.Err()")
	g.line("})\n}\n")
}

func (g *generator) unimplementedServer(v *idl.Version, served []*idl.Procedure) {
	name := g.unimplemented[v]
	g.line("// %s refuses every procedure as PROC_UNAVAIL.", name)
	g.line("// Embed it in a [%s] that implements only some.", g.stubs[v].server)
	g.line("type %s struct{}\n", name)
	for _, proc := range served {
		g.line("// %s returns [oncrpc.ErrProcUnavail].", g.method[proc])
		g.line("func (%s) %s {", name, g.signature(proc, "ctx context.Context", "call *oncrpc.Call"))
		if proc.Result.Kind == idl.Void {
			g.line("return oncrpc.ErrProcUnavail")
		} else {
			g.line("var res %s", g.goType(proc.Result))
			g.line("return res, oncrpc.ErrProcUnavail")
		}
		g.line("}\n")
	}
}

func (g *generator) dispatch(proc *idl.Procedure) {
	args := []string{"ctx", "call"}
	for i, t := range proc.Args {
		args = append(args, argName(proc, i))
		g.decodeNew(argName(proc, i), t)
	}
	if len(proc.Args) > 0 {
		g.line("if d.Err() != nil {\nreturn oncrpc.ErrGarbageArgs\n}")
	}
	call := "s." + g.method[proc] + "(" + strings.Join(args, ", ") + ")"
	if proc.Result.Kind == idl.Void {
		g.line("return %s", call)
		return
	}
	g.line("res, err := %s", call)
	g.line("if err != nil {\nreturn err\n}")
	g.encode("res", proc.Result)
}

// decodeNew declares x and decodes it.
func (g *generator) decodeNew(x string, t *idl.Type) {
	if _, ok := scalars[t.Kind]; ok {
		g.line("%s := %s", x, g.read(t))
		return
	}
	g.line("var %s %s", x, g.goType(t))
	g.decode(x, t)
}
