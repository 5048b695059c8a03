//go:build linux

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/ganesha"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

const ganeshaConfig = ganesha.Base + `
NFS_CORE_PARAM { Protocols = 3; Enable_NLM = false; Enable_RQUOTA = false; }
EXPORT { Export_Id = 1; Path = /first; Pseudo = /first; Protocols = 3; Access_Type = RW; FSAL { Name = MEM; } }
EXPORT { Export_Id = 2; Path = /second; Pseudo = /second; Protocols = 3; Access_Type = RW; Squash = None; PrivilegedPort = true; FSAL { Name = MEM; } }
`

func TestGaneshaListsItsExports(t *testing.T) {
	t.Parallel()
	isolated(t, "mount", func(t *testing.T) {
		spec := testenv.File(t, "/usr/include/rpcsvc/mount.x")
		ganesha.Start(t, ganeshaConfig)
		client := buildMountClient(t, spec)

		eachTransport(t, func(t *testing.T, transport string) {
			if got := run(t, client, transport); got != "/first\n/second\n" {
				t.Errorf("the generated client listed:\n%s", got)
			}
			got := run(t, "hapax", "call", "--spec", spec, "--server", "127.0.0.1", fmt.Sprint("--udp=", transport == "udp"),
				"--auth-sys", "--reserved-port", "MOUNTPROC_EXPORT")
			expect(t, got, `{"ex_dir":"/first","ex_groups":`, `{"ex_dir":"/second","ex_groups":`, `"ex_next":null}}`)
		})
		expect(t, run(t, "hapax", "info"), "100003 nfs 3 tcp 0.0.0.0:2049 superuser ok", "100005 mountd 1 udp ")
	})
}

// buildMountClient builds testdata/exports.go in a module of its own, with code generated from spec.
func buildMountClient(t *testing.T, spec string) string {
	root, dir := testenv.Root(t), t.TempDir()
	read := func(name string) string {
		b, err := os.ReadFile(filepath.Join(root, name))
		testenv.Check(t, err)
		return string(b)
	}
	// Our own requirements go along, since the namespace has no way to a module proxy.
	const module = "github.com/hapax-rpc/hapax"
	goMod := strings.Replace(read("go.mod"), "module "+module, "module exports", 1) +
		fmt.Sprintf("\nrequire %s v0.0.0\nreplace %[1]s => %q\n", module, root)
	for name, text := range map[string]string{"go.mod": goMod, "go.sum": read("go.sum"), "main.go": read("interop/testdata/exports.go")} {
		testenv.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
	}
	for _, cmd := range []*exec.Cmd{
		command(t, "hapax", "gen", "--package", "main", "--out", "mount.go", spec),
		command(t, "go", "build", "-buildvcs=false", "-o", "exports"),
	} {
		cmd.Dir = dir
		testenv.Exits(t, 0, cmd)
	}
	return filepath.Join(dir, "exports")
}
