package gen

import (
	"bytes"
	"errors"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

var (
	fileSet  = token.NewFileSet()
	compiled = importer.ForCompiler(fileSet, "gc", func(path string) (io.ReadCloser, error) {
		file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(file)))
	})
)

func typeCheck(t testing.TB, code []byte) *types.Package {
	t.Helper()
	file, err := parser.ParseFile(fileSet, "gen.go", code, 0)
	if err != nil {
		t.Fatalf("%v\n%s", err, code)
	}
	pkg, err := (&types.Config{Importer: compiled}).Check("p", fileSet, []*ast.File{file}, nil)
	if err != nil {
		t.Fatalf("%v\n%s", err, code)
	}
	return pkg
}

func generate(src string) ([]byte, error) {
	spec, err := idl.Parse("t.x", []byte(src), idl.Options{})
	if err != nil {
		return nil, err
	}
	return Go(spec, "p")
}

var outputs = []struct {
	name, src string
	want      []string // with each run of white space as one space
}{
	{"nothing", "", []string{"DO NOT EDIT. package p"}},
	{"only an alias", "typedef quadruple *q;", []string{"type Q = *xdr.Quadruple"}},
	{"constants", `const A = 0x1F; const lower = 017; const _c = -1; const BIG = 0xffffffffffffffff; const S = "a\"\n";`,
		[]string{"A = 0x1F Lower = 017 X_c = -1 BIG = 0xffffffffffffffff", `S = "a\"\n"`}},
	{"huge constants", "const A = (1 << 512) - 1; const B = 0x1" + strings.Repeat("0", 128) + "; typedef opaque t<A>;",
		[]string{"A = 134078079299425970995740249982", `B = "0x1000`, "e.Opaque(v, xdr.Unbounded)"}},
	{"the RFCs' forms", `enum a { X = 1 }; enum b { X = 1 }; struct *list { int item; list next; } typedef void none;
		union u switch (a k) { case X: none n; list l; };`,
		[]string{"X_2 B = 1", "type List = *ListElem", "for ; v != nil; v = v.Next", "type None struct { }", "type UX struct { N None L List }"}},
	{"camel case", `struct nfs_fh3 { int user_id; int READ3args; int NAME_MAX; int keepCase; int _1; int _; };`,
		[]string{"type NFSFh3 struct { UserID int32 READ3args int32 NameMax int32 KeepCase int32 X1 int32 X int32 }"}},
	{"collisions", `struct a_b { int x_y; int X_Y; int encode_xdr; }; typedef int A_B; const AB = 1; const AB_2 = 2; typedef int v_server;
		program P { version V { void f(void) = 1; void F(void) = 2; void read_byte(void) = 3; } = 1; } = 1;`,
		[]string{"AB = 1 AB_2 = 2", "type AB_3 struct { XY int32 XY_2 int32 EncodeXDR_2 int32 }", "type AB_4 int32",
			"type VServer_2 interface", "F = 1 F_2 = 2", ") F_2(ctx", ") ReadByte_2(ctx"}},
	{"extras give way", `struct s { int size_xdr; }; typedef int p_procedures; typedef int unimplemented_v_server; struct t { s a; string b<>; };
		program P { version V { void F(void) = 1; } = 1; version unimplemented_v_server_2 {} = 2; } = 1;`,
		[]string{"SizeXDR int32", "func (v *S) SizeXDR_2() int", "type PProcedures int32", "var PProcedures_2 =",
			"type UnimplementedVServer int32", "type UnimplementedVServer_2 struct{}"}},
	{"Go's own names", `struct type { int func; error range; }; typedef int error; const nil = 1; const xdr = 2; enum len { e, d, v };`,
		[]string{"type Type struct { Func int32 Range Error }", "Nil = 1"}},
	{"shared procedure names", `program P { version V { void A(int) = 1; void B(int) = 2; } = 1; version W { void A(int) = 1; void B(int) = 3; } = 2; } = 1;`,
		[]string{"W = 2 B_2 = 3 )", "case B_2:"}},
	{"labels of other types", `enum e { A = 1, B = 1, N = 2 }; enum f { C = 3 }; const ALL = 0xffffffff;
		union u switch (e k) { case B: int a[N]; case C: int b<N>; case ALL: void; };`,
		[]string{"A [2]int32 // for B", "case 3:", "case -1:", `case A: return "A" case N:`}},
	{"procedure 0 with a result", `program P { version V { int ZERO(void) = 0; } = 1; version EMPTY {} = 2; } = 1;`,
		[]string{"Zero(ctx context.Context, call *oncrpc.Call) (int32, error)"}},
	{"sizes and names", `struct tree { tree *left; tree *right; }; union u switch (int k) { case 1: void; default: string s<>; };
		program P { version V { void F(void) = 1; } = 1; } = 1;`,
		[]string{"SizeXDR() int { b, _ := xdr.Append(nil, v)", "case 1: default: n += 4", `Procedure: 0}: "NULL"`}},
	{"comments", "/* Licence. */\n\n/* About s. */\nstruct s {\n/* above */\nint a; /* beside */\n};\n" +
		"union u switch (int k) {\ncase 1: void; // why not\n};\n/* End. */",
		[]string{"// Licence. package p", "// About s. type S struct { // above A int32 // beside }", "// why not", "// End."}},
	{"comments stay comments", "//go:build ignore\n// +build ignore\n\n//go:generate false\n//line x:1\nconst A = 1; /* \x00\x1b\xff\u202e\ufeff\nfunc init() {} */",
		[]string{"// go:build ignore // + build ignore", "// go:generate false // line x:1", "// \ufffd // // func init() {} A = 1"}},
}

func TestOutput(t *testing.T) {
	for _, test := range outputs {
		t.Run(test.name, func(t *testing.T) {
			code, err := generate(test.src)
			if err != nil {
				t.Fatal(err)
			}
			typeCheck(t, code)
			for _, want := range test.want {
				if !strings.Contains(strings.Join(strings.Fields(string(code)), " "), want) {
					t.Errorf("no %q in\n%s", want, code)
				}
			}
		})
	}
}

func TestExtrasGiveWayToThePackage(t *testing.T) {
	spec, err := idl.Parse("t.x", []byte(`typedef string a<>; typedef a alias; struct b { alias x; }; struct c { b x; };
		program P { version V { void F(void) = 1; } = 1; } = 1;`), idl.Options{})
	if err != nil {
		t.Fatal(err)
	}
	const own = `
type UnimplementedVServer struct{}
var x, PProcedures int
func (Alias) SizeXDR() {}
func (b *B) SizeXDR() {}
`
	dir := t.TempDir()
	earlier, _ := Go(spec, "p")
	writeFile(t, dir+"/gen.go", string(earlier))
	writeFile(t, dir+"/own.go", "// Package p is written by hand.\npackage p"+own)
	writeFile(t, dir+"/own.go.orig", "package p\nfunc (C) SizeXDR() {}")
	writeFile(t, dir+"/other.go", "package p_test\nfunc (C) SizeXDR() {}")
	writeFile(t, dir+"/broken.go", "package p\nfunc () x(")
	writeFile(t, dir+"/empty.go", "")

	code, err := Go(spec, "p", Declared(dir, "p")...)
	if err != nil {
		t.Fatal(err)
	}
	typeCheck(t, append(code, own...))
	if !bytes.Contains(code, []byte("func (v *C) SizeXDR() int")) {
		t.Errorf("C lost its method's name:\n%s", code)
	}
}

func TestHugeGoValueIsRefused(t *testing.T) {
	_, err := generate("union u switch (int k) { case 0: opaque a[1000000]; case 1: void; };\ntypedef u t[100];")
	if err == nil || !strings.Contains(err.Error(), "t.x:2:11: a Go value of t would take more than 64 MiB") {
		t.Error(err)
	}
}

func TestSizesAreTheCompilers(t *testing.T) {
	spec, err := idl.Load([]string{"sample/portable.x", "sample/dialect.x"}, idl.Options{})
	if err != nil {
		t.Fatal(err)
	}
	code, _ := Go(spec, "p")
	layout, _ := newLayout(spec)
	pkg, names := typeCheck(t, code), newNames(spec, nil)
	for _, typ := range spec.Types {
		want := types.SizesFor("gc", "amd64").Sizeof(pkg.Scope().Lookup(names.name[&typ.Decl]).Type())
		if got := layout.sizeOf(typ); got != want {
			t.Errorf("%s: %d bytes, want %d", typ.Name, got, want)
		}
	}
}

// FuzzGo checks that every spec gives a mistake with a place, or the same valid Go each time.
func FuzzGo(f *testing.F) {
	for _, test := range outputs {
		f.Add(test.src)
	}
	for _, file := range []string{"sample/portable.x", "../../../kvprog/kv.x"} {
		src, err := os.ReadFile(file)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(src))
	}
	f.Fuzz(func(t *testing.T, src string) {
		code, err := generate(src)
		if _, ok := errors.AsType[*idl.Error](err); ok {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		typeCheck(t, code)
		if again, _ := generate(src); !bytes.Equal(code, again) {
			t.Error("a second run gave other code")
		}
	})
}
