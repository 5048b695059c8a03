package gen

import (
	"fmt"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// names holds the Go name of everything in a spec. All are exported, so none can
// meet a keyword, a predeclared name, an import or a variable of generated code.
type names struct {
	name     map[*idl.Decl]string // constants, types and fields
	method   map[*idl.Procedure]string
	stubs    map[*idl.Version]stubNames
	repeated map[*idl.Decl]bool // versions and procedures whose constant an earlier one declares
	symbols  map[string]symbol  // constants and enum values, by their name in the .x file

	unimplemented map[*idl.Version]string
	table         map[*idl.Program]string
	sizeMethod    map[*idl.Type]string
}

type stubNames struct{ server, newHandler, client, newClient string }

type symbol struct {
	name  string
	value int64
	enum  *idl.Type // nil for an untyped constant
}

// A scope counts how often each name has been asked for.
type scope map[string]int

func newScope(reserved ...string) scope {
	s := scope{}
	for _, name := range reserved {
		s[name] = 1
	}
	return s
}

// claim gives the first to ask for a name that name, and later ones _2, _3 and so on.
func (s scope) claim(want string) string {
	name := want
	for s[name] > 0 {
		s[want]++
		name = fmt.Sprintf("%s_%d", want, s[want])
	}
	s[name] = 1
	return name
}

// vetted are the methods that go vet wants to have the standard library's signatures.
var vetted = []string{
	"GobDecode", "GobEncode", "MarshalJSON", "MarshalXML", "UnmarshalJSON", "UnmarshalXML",
	"ReadByte", "ReadRune", "UnreadByte", "UnreadRune", "WriteByte",
}

func newNames(spec *idl.Spec, declared []string) *names {
	n := &names{
		name: map[*idl.Decl]string{}, method: map[*idl.Procedure]string{}, stubs: map[*idl.Version]stubNames{},
		repeated: map[*idl.Decl]bool{}, symbols: map[string]symbol{},
		unimplemented: map[*idl.Version]string{}, table: map[*idl.Program]string{}, sizeMethod: map[*idl.Type]string{},
	}
	pkg := newScope()
	n.nameConstants(pkg, spec)
	for _, t := range spec.Types {
		n.name[&t.Decl] = pkg.claim(camelCase(t.Name))
		fields := newScope("EncodeXDR", "DecodeXDR")
		for _, f := range t.Members() {
			n.name[&f.Decl] = fields.claim(camelCase(f.Name))
		}
	}
	for _, prog := range spec.Programs {
		for _, v := range prog.Versions {
			base := camelCase(v.Name)
			n.stubs[v] = stubNames{
				pkg.claim(base + "Server"), pkg.claim("New" + base + "Handler"),
				pkg.claim(base + "Client"), pkg.claim("New" + base + "Client"),
			}
			methods := newScope(vetted...)
			for _, proc := range v.Procedures {
				n.method[proc] = methods.claim(camelCase(proc.Name))
			}
		}
	}
	n.nameExtras(pkg, spec, declared)
	return n
}

// nameExtras names what a package may have been written without. These names come
// last, and give way to the package's own, so generating again breaks no program.
func (n *names) nameExtras(pkg scope, spec *idl.Spec, declared []string) {
	methods := map[string][]string{} // by the name of their receiver
	for _, name := range declared {
		if receiver, method, ok := strings.Cut(name, "."); ok {
			methods[receiver] = append(methods[receiver], method)
		} else {
			pkg[name] = max(pkg[name], 1)
		}
	}
	for _, prog := range spec.Programs {
		n.table[prog] = pkg.claim(camelCase(prog.Name) + "Procedures")
		for _, v := range prog.Versions {
			n.unimplemented[v] = pkg.claim("Unimplemented" + n.stubs[v].server)
		}
	}

	taken := map[*idl.Type][]string{}
	for _, t := range spec.Types {
		owner := unalias(t)
		taken[owner] = append(taken[owner], methods[n.name[&t.Decl]]...)
		for _, f := range t.Members() {
			taken[t] = append(taken[t], n.name[&f.Decl])
		}
	}
	for _, t := range spec.Types {
		n.sizeMethod[t] = newScope(taken[t]...).claim("SizeXDR")
	}
}

func (n *names) nameConstants(pkg scope, spec *idl.Spec) {
	claim := func(d *idl.Decl) string {
		n.name[d] = pkg.claim(exported(d.Name))
		return n.name[d]
	}
	type numbered struct {
		name   string
		number uint32
	}
	first := map[numbered]*idl.Decl{}
	share := func(d *idl.Decl, number uint32) {
		if earlier := first[numbered{d.Name, number}]; earlier != nil {
			n.name[d] = n.name[earlier]
			n.repeated[d] = true
			return
		}
		first[numbered{d.Name, number}] = d
		claim(d)
	}
	for _, def := range spec.Defs {
		switch def := def.(type) {
		case *idl.Const:
			name := claim(&def.Decl)
			if def.Int != nil && def.Int.IsInt64() {
				n.symbols[def.Name] = symbol{name: name, value: def.Int.Int64()}
			}
		case *idl.Type:
			for _, v := range def.Values {
				n.symbols[v.Name] = symbol{claim(&v.Decl), v.Value.N, def}
			}
		case *idl.Program:
			claim(&def.Decl)
			for _, v := range def.Versions {
				share(&v.Decl, v.Number)
				for _, proc := range v.Procedures {
					share(&proc.Decl, proc.Number)
				}
			}
		}
	}
}

// value spells v as the file did, where Go allows that for a value of type t.
func (n *names) value(v idl.Value, t *idl.Type) string {
	if s, ok := n.symbols[v.Name]; ok && s.value == v.N && (s.enum == nil || s.enum == t) {
		return s.name
	}
	if v.Literal != "" && v.N >= 0 {
		return v.Literal
	}
	return fmt.Sprint(v.N)
}

func exported(name string) string {
	if name == "" || name[0] == '_' || name[0] <= '9' {
		return "X" + name
	}
	return strings.ToUpper(name[:1]) + name[1:]
}

var initialisms = newScope(strings.Fields(`ACL API ASCII CPU DNS EOF GID GSS GUID HTML HTTP HTTPS ID IO IP JSON KV NFS
	NIS NLM OK PID RAM RPC SQL SSH TCP TLS TTL UDP UID URI URL UTF UUID VM XDR XID XML`)...)

// camelCase joins the words between underscores. A word in mixed case keeps its inner capitals.
func camelCase(name string) string {
	var b strings.Builder
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '_' }) {
		switch upper := strings.ToUpper(word); {
		case initialisms[strings.TrimRight(upper, "0123456789")] > 0:
			b.WriteString(upper)
		case word == upper:
			b.WriteString(upper[:1] + strings.ToLower(word[1:]))
		default:
			b.WriteString(upper[:1] + word[1:])
		}
	}
	return exported(b.String())
}
