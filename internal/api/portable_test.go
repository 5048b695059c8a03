package api

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// Building for each system would compile every dependency again, which takes minutes.
// Checking types from source, without the bodies of others' functions, takes seconds.
func TestLongTheModuleCompilesForMacOSAndWindows(t *testing.T) {
	testenv.Long(t)
	root := testenv.Root(t)
	for _, target := range [][]string{{"GOOS=darwin", "GOARCH=arm64"}, {"GOOS=windows", "GOARCH=amd64"}} {
		config := &packages.Config{
			Mode:  packages.NeedName | packages.NeedTypes | packages.NeedImports | packages.NeedDeps,
			Dir:   root,
			Env:   append(os.Environ(), target...),
			Tests: true,
			ParseFile: func(files *token.FileSet, name string, source []byte) (*ast.File, error) {
				file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
				isGeneratedMain := !strings.HasSuffix(name, ".go")
				if err == nil && !strings.HasPrefix(name, root) && !isGeneratedMain {
					dropBodies(file)
				}
				return file, err
			},
		}
		ours, err := packages.Load(config, "./...")
		testenv.Check(t, err)
		if len(ours) == 0 {
			t.Errorf("%v: no package was found", target)
		}
		for _, p := range ours {
			for _, problem := range p.Errors {
				t.Errorf("%v: %v", target, problem)
			}
		}
	}
}

func dropBodies(file *ast.File) {
	for _, declaration := range file.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok {
			function.Body = nil
		}
	}
}
