// Package api holds the module to its public API and to the direction of its imports.
package api

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

const module = "github.com/hapax-rpc/hapax/"

var update = flag.Bool("update", false, "write api.txt afresh")

// list returns a row of words for each package.
func list(t *testing.T, args ...string) (rows [][]string) {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = testenv.Root(t), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		rows = append(rows, strings.Fields(line))
	}
	return rows
}

// describe returns a line for each exported name, field and method.
func describe(pkg *types.Package) (lines []string) {
	short := func(other *types.Package) string {
		if other == pkg {
			return ""
		}
		return other.Name()
	}
	add := func(format string, args ...any) {
		lines = append(lines, strings.TrimPrefix(pkg.Path(), module)+": "+fmt.Sprintf(format, args...))
	}
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		if c, ok := object.(*types.Const); ok {
			add("%s = %s", types.ObjectString(c, short), c.Val())
			continue
		}
		_, isType := object.(*types.TypeName)
		if fields, ok := object.Type().Underlying().(*types.Struct); ok && isType {
			add("type %s struct", name)
			for field := range fields.Fields() {
				if field.Exported() {
					add("field %s.%s %s", name, field.Name(), types.TypeString(field.Type(), short))
				}
			}
		} else {
			add("%s", types.ObjectString(object, short))
		}
		for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
			if isType && method.Obj().Exported() {
				add("%s", types.ObjectString(method.Obj(), short))
			}
		}
	}
	return lines
}

func TestThePublicAPIIsTheRecordedOne(t *testing.T) {
	exports := map[string]string{}
	var public, got []string
	for _, row := range list(t, "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", "./xdr/...", "./oncrpc/...", "./drc/...", "./kvprog/...") {
		exports[row[0]] = row[len(row)-1]
		if strings.HasPrefix(row[0], module) && !strings.Contains(row[0], "/internal/") {
			public = append(public, row[0])
		}
	}
	slices.Sort(public)
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, path := range public {
		pkg, err := packages.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, describe(pkg)...)
	}

	file := filepath.Join(testenv.Root(t), "api.txt")
	if *update {
		os.WriteFile(file, []byte(strings.Join(got, "\n")+"\n"), 0o644)
	}
	recorded, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	want := strings.FieldsFunc(string(recorded), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range want {
		if !slices.Contains(got, line) {
			t.Errorf("gone, which breaks users' programs: %s", line)
		}
	}
	for _, line := range got {
		if !slices.Contains(want, line) {
			t.Errorf("new, and kept for ever once it is recorded with -update: %s", line)
		}
	}
}

func TestImportsPointOneWay(t *testing.T) {
	layers := []string{"xdr", "internal", "oncrpc", "drc", "kvprog", "cmd", "interop"}
	layer := func(path string) int {
		top, _, _ := strings.Cut(strings.TrimPrefix(path, module), "/")
		return slices.Index(layers, top)
	}
	for _, row := range list(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		for _, imported := range row[1:] {
			if strings.HasPrefix(imported, module) && layer(imported) > layer(row[0]) {
				t.Errorf("%s imports %s", row[0], imported)
			}
		}
	}
}
