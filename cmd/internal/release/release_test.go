package main

import (
	"archive/zip"
	"bytes"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/hapax-rpc/hapax/cmd/internal/process"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

var install = flag.Bool("install", false, "also build an archive and run go install, which compile everything afresh")

const module = "github.com/hapax-rpc/hapax"

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestImporterLinksNoServerLibraries(t *testing.T) {
	root, dir := testenv.Root(t), t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/importer")))
	for _, name := range []string{"go.mod", "go.sum"} { // so that nothing is fetched
		text, err := os.ReadFile(filepath.Join(root, name))
		check(t, err)
		check(t, os.WriteFile(filepath.Join(dir, name), text, 0o666))
	}
	run(t, dir, "go", "mod", "edit", "-module", "example.com/importer", "-require", module+"@v0.0.0", "-replace", module+"="+root)
	run(t, dir, "go", "build", "-o", "importer.exe")
	if out := run(t, dir, filepath.Join(dir, "importer.exe")); out != "KV_OK\n" {
		t.Errorf("the importer printed %q", out)
	}
	for line := range strings.Lines(run(t, dir, "go", "version", "-m", "importer.exe")) {
		if f := strings.Fields(line); len(f) > 1 && f[0] == "dep" && f[1] != module && f[1] != "golang.org/x/sys" {
			t.Errorf("the importer links %s", f[1])
		}
	}
}

func TestZipHoldsTheFiles(t *testing.T) {
	archive, err := zipOf(fstest.MapFS{"hapax-v1/hapax.exe": {Data: []byte("MZ")}})
	check(t, err)
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	check(t, err)
	if program, err := fs.ReadFile(files, "hapax-v1/hapax.exe"); string(program) != "MZ" {
		t.Errorf("read back %q, %v", program, err)
	}
}

func TestArchiveServes(t *testing.T) {
	if !*install {
		t.Skip("needs -install")
	}
	out := t.TempDir()
	t.Chdir(testenv.Root(t))
	check(t, release("v1.2.3", out, []string{runtime.GOOS + "/" + runtime.GOARCH}))
	name := "hapax-v1.2.3-" + runtime.GOOS + "-" + runtime.GOARCH
	run(t, out, testenv.Tool(t, "sha256sum"), "--check", "SHA256SUMS")
	run(t, out, testenv.Tool(t, "tar"), "xzf", name+".tar.gz")
	wantServes(t, filepath.Join(out, name, "hapax"), "v1.2.3")
}

// TestGoInstallServes installs the last commit, which git fetches from a local
// clone in place of the module's own address.
func TestGoInstallServes(t *testing.T) {
	if !*install {
		t.Skip("needs -install")
	}
	git, dir := testenv.Tool(t, "git"), t.TempDir()
	run(t, dir, git, "init", "--bare", "origin")
	run(t, testenv.Root(t), git, "push", filepath.Join(dir, "origin"), "HEAD:refs/heads/main", "HEAD:refs/tags/v0.99.0")
	cache := strings.TrimSpace(run(t, dir, "go", "env", "GOMODCACHE"))
	for name, value := range map[string]string{
		"GIT_CONFIG_COUNT":   "1",
		"GIT_CONFIG_KEY_0":   "url.file://" + filepath.Join(dir, "origin") + ".insteadOf",
		"GIT_CONFIG_VALUE_0": "https://" + module,
		"GIT_ALLOW_PROTOCOL": "file",
		"GONOPROXY":          module,
		"GOSUMDB":            "off",
		"GOPROXY":            "file://" + filepath.Join(cache, "cache", "download"),
		"GOMODCACHE":         filepath.Join(dir, "modules"), // the made-up version must not stay in the real one
		"GOFLAGS":            "-modcacherw -trimpath",
		"CGO_ENABLED":        "0",
		"GOBIN":              dir,
	} {
		t.Setenv(name, value)
	}
	run(t, dir, "go", "install", module+"/cmd/hapax@v0.99.0")
	wantServes(t, filepath.Join(dir, "hapax"), "v0.99.0")
}

func wantServes(t *testing.T, hapax, version string) {
	dir := t.TempDir()
	t.Chdir(dir)
	if out := run(t, dir, hapax, "--version"); out != "hapax version "+version+"\n" {
		t.Errorf("--version printed %q", out)
	}
	server, err := process.Serve(t.Context(), hapax, "--data", "data")
	check(t, err)
	defer server.Kill()
	run(t, dir, hapax, "put", "--server", server.Address, "k", "v")
	if out := run(t, dir, hapax, "get", "--server", server.Address, "k"); out != "v" {
		t.Errorf("get printed %q", out)
	}
}
