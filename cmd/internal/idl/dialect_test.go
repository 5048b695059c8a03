package idl

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

var kindNames = map[Kind]string{
	Void: "void", Int: "int", Uint: "uint", Hyper: "hyper", Uhyper: "uhyper", Float: "float",
	Double: "double", Quadruple: "quadruple", Bool: "bool", String: "string", Opaque: "opaque", FixedOpaque: "opaque",
}

func spellType(t *Type) string {
	if t.Name != "" {
		return t.Name
	}
	base := kindNames[t.Kind]
	if t.Elem != nil {
		base = spellType(t.Elem)
	}
	switch t.Kind {
	case Optional:
		return "*" + base
	case FixedOpaque, FixedArray:
		return fmt.Sprintf("%s[%d]", base, t.Len.N)
	case String, Opaque, Array:
		return strings.Replace(fmt.Sprintf("%s<%d>", base, t.Len.N), "4294967295", "", 1)
	}
	return base
}

// outline sums a spec up in one line.
func outline(spec *Spec) string {
	var defs []string
	for _, def := range spec.Defs {
		var items []string
		add := func(format string, args ...any) { items = append(items, fmt.Sprintf(format, args...)) }
		switch def := def.(type) {
		case *Const:
			if def.Int == nil {
				add("%q", def.Text)
			} else {
				add("%v", def.Int)
			}
		case *Program:
			add("%d", def.Number)
			for _, v := range def.Versions {
				add("%s=%d", v.Name, v.Number)
				for _, p := range v.Procedures {
					var args []string
					for _, arg := range p.Args {
						args = append(args, spellType(arg))
					}
					add("%s(%s)%s=%d", p.Name, strings.Join(args, ","), spellType(p.Result), p.Number)
				}
			}
		case *Type:
			if def.Kind == Typedef {
				add("%s", spellType(def.Elem))
			}
			for _, v := range def.Values {
				add("%s=%d", v.Name, v.Value.N)
			}
			for _, f := range def.Members() {
				add("%s:%s", f.Name, spellType(f.Type))
			}
			for _, arm := range def.AllArms() {
				for _, c := range arm.Cases {
					add("case %d", c.N)
				}
			}
			if def.Default != nil {
				add("default")
			}
		}
		defs = append(defs, def.Declaration().Name+"{"+strings.Join(items, " ")+"}")
	}
	return strings.Join(defs, " ")
}

func mustParse(t *testing.T, src string, defines ...string) *Spec {
	t.Helper()
	spec, err := Parse("t.x", []byte(src), Options{Defines: defines})
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

var dialect = []struct{ name, src, want string }{
	{"numbers", `const A = 0x10; const B = 017; const C = -3; const D = 0xffffffffffffffff; const E = 5UL; const F = "a\tb";`,
		`A{16} B{15} C{-3} D{18446744073709551615} E{5} F{"a\tb"}`},
	{"arithmetic", `const A = (B + 1) * 2 << 1 | 1; const B = 7 / 2 % 2 - ~0; const C = B > 1 ? 10 : 1/0; typedef int t<B*2>;`,
		`A{13} B{2} C{10} t{int<4>}`},
	{"C integers", `struct s { unsigned a; char b; unsigned char c[2]; short int d; unsigned long e<>; long long f; unsigned hyper int g; signed h; };`,
		`s{a:uint b:int c:uint[2] d:int e:uint<> f:hyper g:uhyper h:int}`},
	{"C names", `struct s { u_int a; uint64_t b; rpcprog_t c; bool_t d; netobj e; des_block f; struct netbuf g; };`,
		`s{a:uint b:uhyper c:uint d:bool e:netobj f:des_block g:netbuf} netobj{opaque<1024>} des_block{opaque[8]} netbuf{maxlen:uint buf:opaque<>}`},
	{"C credentials", "%#define AUTH_DH 9\nenum e { A = AUTH_NONE, B = AUTH_SYS, C = RPCSEC_GSS, D = AUTH_DH }; typedef authsys_parms t;",
		`e{A=0 B=1 C=6 D=9} t{authsys_parms} AUTH_DH{9} authsys_parms{stamp:uint machinename:string<255> uid:uint gid:uint gids:uint<16>}`},
	{"C names redefined", `struct s { uint32_t a; netobj b; }; typedef hyper uint32_t; typedef int netobj; const TRUE = 1;`,
		`s{a:uint32_t b:netobj} uint32_t{hyper} netobj{int} TRUE{1}`},
	{"C declarations", `struct s; typedef struct s s; struct s { struct s *next; enum e e; }; typedef enum { X } e; typedef struct p { int a; } p;`,
		`s{next:*s e:e} e{X=0} p{a:int}`},
	{"enums", `enum e { A, B, C = 7, D, E = B, F = 0x80000000, };`, `e{A=0 B=1 C=7 D=8 E=1 F=-2147483648}`},
	{"unions", `union u switch (unsigned k) { case 1: case -1: int k; case TWO: void; default: bool b; }; const TWO = 2;`,
		`u{k:uint k_arm:int b:bool case 1 case 4294967295 case 2 default} TWO{2}`},
	{"union as a list", `union l switch (bool more) { case TRUE: struct { int item; l next; } e; case FALSE: void; };`,
		`l{more:bool e:l_e case 1 case 0} l_e{item:int next:l}`},
	{"anonymous types", `struct s { struct { enum { A } e; } in<2>; }; typedef int s_in; typedef struct { int a; } *p;`,
		`s{in:s_in_2<2>} s_in_2{e:s_in_2_e} s_in_2_e{A=0} s_in{int} p_elem{a:int} p{*p_elem}`},
	{"soft keywords", `namespace a { namespace b { struct s { int program; int version; }; } } typedef a::b::s t; // end`,
		`s{program:int version:int} t{s}`},
	{"namespaces that share names", `enum e { A, B }; namespace n { enum f { Z, A, B }; typedef int e; struct s { e a[A]; ::e b[::B]; int c[f::B]; }; }
		typedef n::e t[n::A];`, `e{A=0 B=1} f{Z=0 n_A=1 n_B=2} n_e{int} s{a:n_e[1] b:e[1] c:int[2]} t{n_e[1]}`},
	{"a name from the top", `const A = 1; namespace n { const A = 2; typedef int t[::A]; } namespace m { const B = 3; } const B = 4; typedef int u[::B];`,
		`A{1} n_A{2} t{int[1]} B{3} _B{4} u{int[4]}`},
	{"pragmas", "pragma header demo;\nenum e { A = 0 };\npragma big_endian e;\nstruct s { int pragma; };\npragma skip s pragma;", `e{A=0} s{pragma:int}`},
	{"huge constants", `const A = 0xFFF000000000000000000; const B = A >> 80; typedef opaque t<A>;`, `A{19338090747351197150085120} B{15} t{opaque<>}`},
	{"repetitions", `const N = 32; typedef unsigned t<N>; const N = 0x20; typedef unsigned int t<N>; enum a { X = 1 }; enum b { X = 1 };
		struct s { struct { int a; } in; }; struct s { /* again */ struct { int a; } in; };`, `N{32} t{uint<32>} a{X=1} b{X=1} s{in:s_in} s_in{a:int}`},
	{"named voids", `typedef void none; struct s { void a; none b; int c; };`, `none{} s{b:none c:int}`},
	{"optional structs", `struct *list { uint32 item; list next; };`, `list_elem{item:uint next:list} list{*list_elem}`},
	{"loose punctuation", "struct a { int x } enum e { ... P = 8 Q = 9, ... } const S = \"s\"\nunion u (int k) { case 0: void; } reply;",
		`a{x:int} e{P=8 Q=9} S{"s"} u{k:int case 0}`},
	{"several members in an arm", `const OK = 0; union u switch (int k) { case OK: int a; bool b; default: int c; int d; };`,
		`OK{0} u{k:int ok:u_ok default_arm:u_default_arm case 0 default} u_ok{a:int b:bool} u_default_arm{c:int d:int}`},
	{"a member without a name", `struct s { union switch (int k) { case 1: int a; } };`, `s{body:s_body} s_body{k:int a:int case 1}`},
	{"comments in a comment", "/*\n A = 1, /* a */\n\n B = 2  /* b */\n*/\nstruct s { int a; };", `s{a:int}`},
	{"a comment that only seems to nest", "/*\n see /* below */\nstruct s { int a; }; /* a */\n/*\n*/", `s{a:int}`},
	{"a page break", "struct s {\n  int a;\n\nAuthor    Standards Track    [Page 7]\n\f\nRFC 9999    A Title    May 2009\n\n  int b;\n};", `s{a:int b:int}`},
	{"marked lines", "   /// const A = 1;\n   ///\n   /// %#define B 2\n   /// typedef int t[B];", `A{1} t{int[2]} B{2}`},
	{"marked lines in prose", "Some prose.\n<CODE BEGINS>\n /// const A = 1;\n<CODE ENDS>\nconst B = prose", `A{1}`},
	{"comments of three slashes", "/// const A = 1;\nconst B = 2;", `B{2}`},
	{"signatures", `const LAST = G; program P { version V { string F(string, unsigned, s *) = 1; void G() = 2; } = 1;
		version W { unsigned F(int n, string name<4>) = 1; } = 2; } = 0x10; struct s { void; };`,
		`LAST{2} P{16 V=1 F(string<>,uint,*s)string<>=1 G()void=2 W=2 F(int,string<4>)uint=1} s{}`},
	{"percent lines", "%#include <don't.h>\n  % int x;\n%#define F(a) \\\n  a + 1\nconst A = 5 % 3;", `A{2}`},
	{"macros", "#define N 1 + \\\n 1\n#define T unsigned\n# define s s\nstruct s { T a[N * 2]; };\n#undef N\nconst N = 9;", `s{a:uint[3]} N{9}`},
	{"conditionals", "#define A 2\n#if A == 1\n it's junk \"\n#if 1\n#error no\n#else\n#error no\n#endif\n#elif defined(A) && !defined B && !C\nconst X = 1;\n#else\nconst X = 2;\n#endif /* A */",
		`X{1}`},
	{"C defines", "#ifdef RPC_HDR\n%#define A 1+1 /* two\n% */\n%#define B A*2\n#ifdef BIG\n%#define C 9\n#else\n%#define C 4\n#endif\n%#define D 8\n#endif\nconst D = 5; struct s { int a[B]; int b[C]; int c[D]; };",
		`D{5} s{a:int[3] b:int[4] c:int[5]} B{3} C{4}`},
}

func TestDialect(t *testing.T) {
	for _, test := range dialect {
		t.Run(test.name, func(t *testing.T) {
			for _, src := range []string{
				test.src, "\ufeff" + test.src + "\n\n",
				strings.ReplaceAll(test.src, "\n", " \r\n"), strings.ReplaceAll(test.src, "\n", "\r"),
				strings.ReplaceAll(test.src, "  ", "\u00a0\u00a0"), // as pasted from a web page
			} {
				if got := outline(mustParse(t, src)); got != test.want {
					t.Errorf("%q\n got %s\nwant %s", src, got, test.want)
				}
			}
		})
	}
}

func TestDefineFlags(t *testing.T) {
	src := "%#define N 1\n#if BUG\ntypedef T t<N>;\n#endif"
	if got := outline(mustParse(t, src, "BUG", "N=0x10", "T=unsigned hyper")); got != "t{uhyper<16>}" {
		t.Error(got)
	}
	if _, err := Parse("t.x", nil, Options{Defines: []string{"=1"}}); err == nil {
		t.Error("-D =1 was accepted")
	}
}

func writeFiles(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		os.MkdirAll(filepath.Dir(name), 0o777)
		if err := os.WriteFile(name, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSeveralFiles(t *testing.T) {
	writeFiles(t, map[string]string{
		"a.x":     "#ifndef A_X\n#define A_X\n#include \"sub/b.x\"\n#include <c.x>\ntypedef d a;\n#endif",
		"sub/b.x": "#include \"../a.x\"\nconst B = C;",
		"inc/c.x": "const C = 3;",
		"d.x":     "struct d { struct { int x[B]; } in; };",
	})
	spec, err := Load([]string{"a.x", "d.x", "./inc/c.x", "d.x"}, Options{IncludeDirs: []string{"inc"}})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := outline(spec), "B{3} C{3} a{d} d{in:d_in} d_in{x:int[3]}"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestPercentIncludeIsAHint(t *testing.T) {
	writeFiles(t, map[string]string{
		"a.x":    "%#include <stdio.h>\n%#include \"xdr/base.h\"\nstruct s { amount a; other b; };",
		"base.x": "typedef hyper amount;",
	})
	_, err := Load([]string{"a.x"}, Options{})
	checkMistake(t, err, "the %#include at a.x:2:1 suggests adding base.x (also undefined: other)")
	_, err = Load([]string{"a.x", "base.x"}, Options{})
	if err == nil || !strings.HasSuffix(err.Error(), "-D other=TYPE") {
		t.Errorf("with base.x: %v", err)
	}
}

func TestComments(t *testing.T) {
	spec := mustParse(t, `%/*
% * Licence.
% */

/*
 * About s:
 *   indented
 */
struct s { // after the brace
	// one
	// two
	int a; /* beside a */
	int /* inside */ b;
	/* last */
};
/* The end. */`)
	s := spec.Types[0]
	got := []any{s.Notes, s.Doc, s.Comment, s.Fields[0].Doc, s.Fields[0].Comment, s.Fields[1].Comment, spec.Trailer}
	want := []any{[]string{"Licence."}, "About s:\n  indented", "after the brace\nlast", "one\ntwo", "beside a", "inside", []string{"The end."}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestMinSize(t *testing.T) {
	spec := mustParse(t, `
		struct s { opaque a[5]; hyper b[2]; string c<>; s *next; };
		union u switch (int k) { case 0: u again; case 1: s one; case 2: quadruple q; };`)
	if s, u := spec.Type("s"), spec.Type("u"); s.MinSize() != 32 || u.MinSize() != 20 || s.Link() != s.Fields[3] {
		t.Errorf("s has %d bytes and the link %v, u has %d", s.MinSize(), s.Link(), u.MinSize())
	}
}
