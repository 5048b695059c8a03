package gen

import (
	"fmt"
	"slices"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

func (g *generator) client(prog *idl.Program, v *idl.Version) {
	stubs := g.stubs[v]
	g.line("// %s calls %s. It is safe for concurrent use.", stubs.client, g.name[&v.Decl])
	g.line("type %s struct{ rpc *oncrpc.Client }\n", stubs.client)

	g.line("// %s returns a client that makes its calls through rpc.", stubs.newClient)
	g.line("func %s(rpc *oncrpc.Client) *%s {", stubs.newClient, stubs.client)
	g.line("return &%s{rpc}\n}\n", stubs.client)

	g.line("func (*%s) proc(number uint32) oncrpc.Proc {", stubs.client)
	g.line("return oncrpc.Proc{Program: %s, Version: %s, Procedure: number}\n}\n", g.name[&prog.Decl], g.name[&v.Decl])

	for _, proc := range v.Procedures {
		summary := fmt.Sprintf("%s calls %s.", g.method[proc], g.name[&proc.Decl])
		g.comment(slices.Concat([]string{summary}, proc.Notes, []string{proc.Doc, proc.Comment})...)
		g.line("func (c *%s) %s {", stubs.client, g.signature(proc, "ctx context.Context"))
		g.call(proc)
		g.line("}\n")
	}
}

func (g *generator) call(proc *idl.Procedure) {
	encode, decode := "nil", "nil"
	switch {
	case len(proc.Args) == 1 && hasMethods(proc.Args[0]):
		encode = "arg.EncodeXDR"
	case len(proc.Args) > 0:
		g.use(xdrPath)
		encode = "encode"
		g.line("encode := func(e *xdr.Encoder) {")
		for i, t := range proc.Args {
			g.encode(argName(proc, i), t)
		}
		g.line("}")
	}
	call := func() string {
		return fmt.Sprintf("c.rpc.Call(ctx, c.proc(%s), %s, %s)", g.name[&proc.Decl], encode, decode)
	}
	if proc.Result.Kind == idl.Void {
		g.line("return %s", call())
		return
	}
	g.line("var res %s", g.goType(proc.Result))
	decode = "res.DecodeXDR"
	if !hasMethods(proc.Result) {
		g.use(xdrPath)
		decode = "decode"
		g.line("decode := func(d *xdr.Decoder) {")
		g.decode("res", proc.Result)
		g.line("}")
	}
	g.line("err := %s", call())
	g.line("return res, err")
}
