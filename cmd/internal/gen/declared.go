package gen

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
)

// Declared returns the names that the hand-written files of package pkg in dir
// declare, with methods as "Type.Method". Of a file with mistakes it takes what
// parses: the compiler is the one to complain.
func Declared(dir, pkg string) []string {
	entries, _ := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".go" {
			continue
		}
		file, _ := parser.ParseFile(token.NewFileSet(), filepath.Join(dir, entry.Name()), nil, parser.ParseComments|parser.SkipObjectResolution)
		if file == nil || file.Name.Name != pkg || isOurs(file) {
			continue
		}
		for _, decl := range file.Decls {
			names = append(names, declaredBy(decl)...)
		}
	}
	return names
}

// isOurs looks at every comment, since a script may have put a licence first.
func isOurs(file *ast.File) bool {
	for _, group := range file.Comments {
		for _, comment := range group.List {
			if comment.Pos() < file.Package && strings.HasPrefix(comment.Text, headerPrefix) {
				return true
			}
		}
	}
	return false
}

func declaredBy(decl ast.Decl) []string {
	var names []string
	switch decl := decl.(type) {
	case *ast.FuncDecl:
		if decl.Recv.NumFields() == 0 {
			return []string{decl.Name.Name}
		}
		for node := range ast.Preorder(decl.Recv.List[0].Type) {
			if receiver, ok := node.(*ast.Ident); ok {
				return []string{receiver.Name + "." + decl.Name.Name}
			}
		}
	case *ast.GenDecl:
		for _, spec := range decl.Specs {
			switch spec := spec.(type) {
			case *ast.TypeSpec:
				names = append(names, spec.Name.Name)
			case *ast.ValueSpec:
				for _, name := range spec.Names {
					names = append(names, name.Name)
				}
			}
		}
	}
	return names
}
