package api

import (
	"slices"
	"strings"
	"testing"
)

// applications are the directories that use the libraries, and that no user imports.
var applications = []string{"cmd", "examples", "bench", "interop"}

// layers are the top directories, and the internal packages that lie above the rest.
// Each may import only those before it.
var layers = slices.Concat([]string{"xdr", "internal", "oncrpc", "internal/realm", "internal/callid", "internal/envelope", "drc", "once", "kvprog"}, applications)

func layer(path string) int {
	path = strings.TrimPrefix(path, module)
	if i := slices.Index(layers, path); i >= 0 {
		return i
	}
	top, _, _ := strings.Cut(path, "/")
	return slices.Index(layers, top)
}

func TestImportsPointOneWay(t *testing.T) {
	for _, row := range list(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		if layer(row[0]) < 0 {
			t.Errorf("%s is in no layer", row[0])
			continue
		}
		for _, imported := range row[1:] {
			if strings.HasPrefix(imported, module) && layer(imported) > layer(row[0]) {
				t.Errorf("%s imports %s", row[0], imported)
			}
		}
	}
}

// So once/sqlstore links no driver.
func TestCoreLibrariesLinkOnlyXSys(t *testing.T) {
	core := []string{"xdr", "oncrpc", "drc", "once", "once/sqlstore", "kvprog"}
	for _, path := range publicPackages(t) {
		if !slices.Contains(core, strings.TrimPrefix(path, module)) {
			continue
		}
		for _, row := range list(t, "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", path) {
			if len(row) > 0 && row[0] != "golang.org/x/sys" {
				t.Errorf("%s links %s", path, row[0])
			}
		}
	}
}

func TestOnlyGSSLinksKerberos(t *testing.T) {
	isKerberos := func(path string) bool { return strings.HasPrefix(path, "github.com/jcmturner/") }
	var linking []string
	for _, row := range list(t, append([]string{"-f", `{{.ImportPath}} {{join .Deps " "}}`}, publicPackages(t)...)...) {
		if slices.ContainsFunc(row[1:], isKerberos) {
			linking = append(linking, strings.TrimPrefix(row[0], module))
		}
	}
	if !slices.Equal(linking, []string{"oncrpc/gss"}) {
		t.Errorf("Kerberos is linked by %v, want only oncrpc/gss", linking)
	}
}
