package gen

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

const rpcsvc = "/usr/include/rpcsvc/"

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	os.MkdirAll(filepath.Dir(path), 0o777)
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
}

// TestDebianFiles reads every .x file of rpcsvc-proto, libnsl-dev and libtirpc-dev.
func TestDebianFiles(t *testing.T) {
	for _, file := range []string{rpcsvc + "mount.x", rpcsvc + "yp.x", "/usr/include/tirpc/rpc/rpcb_prot.x"} {
		testenv.File(t, file)
	}
	files, _ := filepath.Glob(rpcsvc + "*.x")
	more, _ := filepath.Glob("/usr/include/tirpc/*/*.x")
	needs := map[string]struct {
		hint           string
		files, defines []string
	}{
		"key_prot.x":     {hint: "-D MAXNETNAMELEN=", defines: []string{"MAXNETNAMELEN=255"}},
		"nis_callback.x": {hint: "name the .x file that defines it", files: []string{rpcsvc + "nis.x"}},
	}

	dir := t.TempDir()
	for i, file := range append(files, more...) {
		spec, err := idl.Load([]string{file}, idl.Options{})
		if need, ok := needs[filepath.Base(file)]; ok {
			if err == nil || !strings.Contains(err.Error(), need.hint) {
				t.Errorf("%s alone: %v", file, err)
			}
			spec, err = idl.Load(append(need.files, file), idl.Options{Defines: need.defines})
		}
		if err != nil {
			t.Fatal(err)
		}
		code, err := Go(spec, "p")
		if err != nil {
			t.Fatal(err)
		}
		writeFile(t, filepath.Join(dir, fmt.Sprint(i, filepath.Base(file)), "gen.go"), string(code))
	}

	writeFile(t, filepath.Join(dir, "go.mod"), "module debian\ngo 1.26.0\n")
	writeFile(t, filepath.Join(dir, "go.work"), fmt.Sprintf("go 1.26.0\nuse .\nuse %q\n", testenv.Root(t)))
	vet := exec.Command("go", "vet", "./...")
	vet.Dir = dir
	vet.Env = append(vet.Environ(), "GOFLAGS=", "GOWORK=")
	if out, err := vet.CombinedOutput(); err != nil {
		t.Errorf("go vet: %v\n%s", err, out)
	}
}

func TestDefineChangesWireOrder(t *testing.T) {
	file := testenv.File(t, rpcsvc+"yp.x")
	for define, want := range map[string]string{"OTHER": "val", "STUPID_SUN_BUG": "key"} {
		spec, err := idl.Load([]string{file}, idl.Options{Defines: []string{define}})
		if err != nil {
			t.Fatal(err)
		}
		if got := spec.Type("ypresp_key_val").Fields[1].Name; got != want {
			t.Errorf("with -D %s the second field is %s", define, got)
		}
	}
}
