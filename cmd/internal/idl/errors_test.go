package idl

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

var mistakes = []struct{ src, want string }{
	{"struct s {\n\tfoo a;\n};", "t.x:2:2: undefined type foo: name the .x file"},
	{"typedef int Foo; typedef foo t;", "t.x:1:26: undefined type foo: did you mean Foo?"},
	{"typedef int t<MAX>;", "t.x:1:15: undefined constant MAX: give its value with -D MAX=VALUE"},
	{
		"typedef int t<A>; const K = B; enum e { V = C }; union u switch (int k) { case D: int a[E]; case TRUE: int b[A + K + F + B]; };",
		"1:15: undefined constant A: give its value with -D A=VALUE, or name the .x file that defines it too (also undefined: B, C, D, E, F)",
	},
	{"const A = 1; typedef A t;", "1:22: A is a constant, not a type"},
	{"typedef int a; typedef int t[a];", "1:30: a is a type, not a constant"},
	{"const A = 1;\nenum e { A };", "t.x:2:10: duplicate name A: it is already defined at t.x:1:7"},
	{"struct s { int a; int a; };", "1:23: duplicate name a"},
	{"union u switch (int k) { case 1: void; case 1: void; };", "1:45: duplicate case 1"},
	{"union u switch (int k) { default: void; default: void; };", "1:41: the union already has a default"},
	{"union u switch (hyper k) { case 1: void; };", "1:23: a discriminant must be"},
	{"union u switch (void) { case 1: void; };", "1:17: a discriminant must be"},
	{"union u switch (bool k) { case 2: void; };", "1:32: a bool's case"},
	{"struct a { b x; };\nstruct b { a y[2]; };", "t.x:1:8: a contains itself (a > b > a)"},
	{"union u switch (int k) { case 0: u x; };", "1:7: u contains itself"},
	{"typedef a a;", "1:11: a contains itself"},
	{"typedef b *a; typedef a b;", "1:12: a contains itself (a > b > a)"},
	{"const A = B; const B = A;", "1:24: A is defined in terms of itself"},
	{"const A = 1;\n /* open", "t.x:2:2: this comment is never closed"},
	{"/* a /* b */\nconst A = 1; /* c */\n*/", "t.x:3:1: expected const"},
	{"struct s {\n int a;\n", "t.x:1:10: this brace is never closed"},
	{"struct s {\n int a\n int b;\n};", `t.x:2:7: expected ";" after "a"`},
	{"struct s { string a; };", "1:19: a needs a size"},
	{"struct s { int int; };", `1:16: expected a name, found "int"`},
	{"#define A 1\nconst A = 2;", `2:7: expected a name, found "1" (from the macro A)`},
	{"#define F(x) x\nconst A = F(1);", "2:11: F is a macro with parameters"},
	{"#ifdef A\n", "1:1: this #if is never closed"},
	{"#endif", "1:1: #endif without #if"},
	{"# a comment", `1:1: unknown directive "a"`},
	{"#error stop here", `1:1: #error "stop here"`},
	{`#include "gone.x"`, `1:1: cannot find "gone.x" to include: name its directory with -I`},
	{`#include "t.x"`, "1:1: include loop: t.x includes t.x"},
	{"%#define N 1\n%#define N 2\ntypedef int t[N];", "3:15: N has different values at t.x:1:10 and t.x:2:10"},
	{"%#define N sizeof(x)\ntypedef int t[N];", "2:15: cannot use the %#define of N at t.x:1:10"},
	{"const A = 09;", `1:11: "09" is not a decimal`},
	{"const A = 1 << 16384;", "1:13: the value has more than 16384 bits"},
	{"const A = 1 << 99999999999;", "1:13: cannot shift by 99999999999 bits"},
	{"const A = 1 >> -1;", "1:13: cannot shift by -1 bits"},
	{"union u switch (enum { A }) { case A: void; };", "1:27: expected a name"},
	{"union u switch (enum { A } ; case A: void; };", "1:28: expected a name"},
	{"const A = 1 << 80; typedef int t[A];", "1:34: 1208925819614629174706176 does not fit 32 bits"},
	{"struct s { a x; b *y; }; program P { version V { c F(d, b) = N; } = 1; } = 1;", "undefined type a: name the .x file that defines it too, or use -D a=TYPE (also undefined: b, N, c, d)"},
	{"typedef opaque t<32>;\ntypedef opaque t<33>;", "2:16: duplicate name t"},
	{"enum a { X = 1 };\nenum b { X = 2 };", "2:10: duplicate name X: it is already defined at t.x:1:10, with another value"},
	{"enum a { X = 1, X = 1 };", "1:17: duplicate name X"},
	{`const S = "a"; const S = "b";`, "1:22: duplicate name S"},
	{"enum a { ... X };", "1:14: X needs a value"},
	{"enum a { X Y = 2 };", `1:12: expected ","`},
	{"const A = 12", `1:13: expected ";"`},
	{"pragma header x\nconst A = 1;", `1:16: expected ";" after "x"`},
	{"typedef struct { int a; };", "1:26: expected a name"},
	{"union u switch (int k) { case 1: int a; void; };", "1:41: expected case or default"},
	{"Prose.\n   /// const A = 1;\n   /// const B = C;\nAuthor  Standards Track  [Page 1]", "t.x:3:18: undefined constant C"},
	{"const A = 1/0;", "1:12: division by zero"},
	{`const A = "x"; typedef int t[A];`, "1:30: A is a string"},
	{"typedef int t<-1>;", "1:15: a size cannot be negative"},
	{"enum e { A = 0x100000000 };", "1:14: 4294967296 does not fit 32 bits"},
	{"typedef opaque none[0]; typedef none t<>;", "the elements of this array hold no data"},
	{"program P { version V { void A(void) = 1; void B(void) = 1; } = 1; } = 1;", "1:58: duplicate number 1: A has it"},
	{"program P { version V { void A(int, void) = 1; } = 1; } = 1;", "1:37: void must be the only argument"},
	{"const A = 1; program P { version V { void A(void) = 1; } = 1; } = 1;", "1:43: duplicate name A"},
	{"program P { version V { void A(void) = 1; } = 1; version W { void A(void) = 2; } = 2; } = 1; const C = A;", "A is ambiguous"},
	{"\x1b[2J", `1:1: expected const, typedef, enum, struct, union or program, found "\x1b"`},
}

func checkMistake(t *testing.T, err error, want string) {
	t.Helper()
	if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v\nwant %s", err, want)
	}
}

func TestMistakes(t *testing.T) {
	for _, test := range mistakes {
		_, err := Parse("t.x", []byte(test.src), Options{})
		checkMistake(t, err, test.want)
	}
}

// chain repeats a format, which gets each number below n and the one after it.
func chain(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i, i+1)
	}
	return b.String()
}

func TestLimits(t *testing.T) {
	for _, test := range []struct{ src, want string }{
		{"const A = " + strings.Repeat("(", 1000), "nested more than 100 deep"},
		{"const A = " + strings.Repeat("-", 1000), "nested more than 100 deep"},
		{"typedef " + strings.Repeat("struct { ", 1000), "nested more than 100 deep"},
		{strings.Repeat("namespace n { ", 1000), "nested more than 100 deep"},
		{"namespace n" + strings.Repeat("::n", 1000) + " {}", "nested more than 100 deep"},
		{"const A = " + strings.Repeat("9", maxBits+1) + ";", "more than 16384 digits"},
		{"typedef int t0;" + chain(200, "typedef t%d t%d;"), "nested more than 100 deep"},
		{"typedef int t0;" + chain(200, "struct t%[2]d { t%[1]d a; };"), "nested more than 100 deep"},
		{chain(200, "#define M%d M%d\n") + "M0", "macros are nested more than 100 deep"},
		{"#define M60\n" + chain(60, "#define M%d M%d M%[2]d\n") + "M0", "more than 1048576 tokens"},
		{"typedef int t0;" + chain(60, "struct t%[2]d { t%[1]d a; t%[1]d b; };"), "more than 16 MiB"},
		{"typedef int a[4000000000]; typedef a b[4000000000];", "more than 16 MiB"},
		{"struct t0 {};" + chain(60, "struct t%[2]d { t%[1]d a; t%[1]d b; };"), "no field of t1 holds any data"},
		{"const " + strings.Repeat("A", 256) + " = 1;", "longer than 255 bytes"},
	} {
		_, err := Parse("t.x", []byte(test.src), Options{})
		checkMistake(t, err, test.want)
	}
}

func TestFileLimits(t *testing.T) {
	files := map[string]string{
		"huge.x":  strings.Repeat(" ", maxSource+1),
		"half.x":  "/*" + strings.Repeat(" ", maxSource/2) + "*/",
		"twice.x": "#include \"half.x\"\n#include \"half.x\"",
		"empty.x": "",
		"many.x":  strings.Repeat("#include \"empty.x\"\n", maxIncludes+1),
		"a.x":     "#include \"b.x\"",
		"b.x":     "\n#include \"a.x\"",
	}
	for i := range maxIncludeDepth + 1 {
		files[fmt.Sprintf("%d.x", i)] = fmt.Sprintf("#include \"%d.x\"", i+1)
	}
	writeFiles(t, files)
	for file, want := range map[string]string{
		"huge.x":  "huge.x is larger than 8 MiB",
		"twice.x": "twice.x:2:1: the files add up to more than 8 MiB",
		"many.x":  "many.x:4097:1: more than 4096 includes",
		"0.x":     "31.x:1:1: includes are nested more than 32 deep",
		"a.x":     "b.x:2:1: include loop: a.x includes b.x includes a.x",
	} {
		if _, err := Load([]string{file}, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v\nwant %s", err, want)
		}
	}
}

// FuzzParse checks that every mistake has a place, and what a Spec promises its walkers.
func FuzzParse(f *testing.F) {
	for _, test := range dialect {
		f.Add(test.src)
	}
	for _, test := range mistakes {
		f.Add(test.src)
	}
	f.Fuzz(func(t *testing.T, src string) {
		spec, err := Parse("t.x", []byte(src), Options{})
		if err != nil {
			if e, ok := errors.AsType[*Error](err); !ok || e.Pos.Line < 1 || e.Pos.Column < 1 {
				t.Fatalf("no position in %v", err)
			}
			return
		}
		for _, named := range spec.Types {
			if named.Name == "" || spec.Type(named.Name) != named || named.MinSize() > maxTypeSize {
				t.Fatalf("bad type %q in %s", named.Name, outline(spec))
			}
			for _, part := range named.Parts() {
				if part.Underlying().Kind == reference || part.Kind == Void || part.Name != "" && spec.Type(part.Name) != part {
					t.Fatalf("%s has an unresolved part in %s", named.Name, outline(spec))
				}
			}
		}
	})
}
