package api

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

const module = "github.com/hapax-rpc/hapax/"

// list returns a row of words for each package.
func list(t *testing.T, args ...string) (rows [][]string) {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir = testenv.Root(t)
	cmd.Stderr = os.Stderr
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
			open := false
			for field := range fields.Fields() {
				if field.Exported() {
					open = true
					add("field %s.%s %s", name, field.Name(), types.TypeString(field.Type(), short))
				}
			}
			if open && types.Comparable(fields) {
				add("type %s is comparable", name)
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

// publicPackages returns every package that another module is meant to import.
func publicPackages(t *testing.T) (paths []string) {
	for _, row := range list(t, "-f", "{{if .GoFiles}}{{.ImportPath}} {{.Name}}{{end}}", "./...") {
		if len(row) == 0 || row[1] == "main" {
			continue
		}
		elements := strings.Split(strings.TrimPrefix(row[0], module), "/")
		if !slices.Contains(elements, "internal") && !slices.Contains(applications, elements[0]) {
			paths = append(paths, row[0])
		}
	}
	return paths
}

// goLines describes the Go API.
func goLines(t *testing.T) (lines []string) {
	public := publicPackages(t)
	exports := map[string]string{}
	for _, row := range list(t, append([]string{"-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, public...)...) {
		exports[row[0]] = row[len(row)-1]
	}
	open := func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) }
	packages := importer.ForCompiler(token.NewFileSet(), "gc", open)
	for _, path := range public {
		pkg, err := packages.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		lines = append(lines, describe(pkg)...)
	}
	return lines
}
