package main

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

//go:embed c
var sources embed.FS

// build makes the programs in dir, and returns the path of each one that can run here.
func build(ctx context.Context, dir string, o options) (map[string]string, error) {
	root, err := output(ctx, "", "go", "list", "-m", "-f", "{{.Dir}}", "github.com/hapax-rpc/hapax")
	if err != nil {
		return nil, fmt.Errorf("run this within hapax's source tree: %w", err)
	}
	programs, err := buildPeers(ctx, dir, root)
	if err != nil {
		return nil, err
	}

	programs["hapax"] = o.hapax
	if o.hapax == "" {
		programs["hapax"] = filepath.Join(dir, "hapax")
		err = buildHapax(ctx, root, programs["hapax"])
	}
	if err != nil {
		return nil, err
	}

	if o.before != "" {
		programs["before"] = o.before
	}
	if o.beforeCommit != "" {
		programs["before"] = filepath.Join(dir, "before")
		err = buildCommit(ctx, root, o.beforeCommit, programs["before"])
	}
	return programs, err
}

func buildHapax(ctx context.Context, root, binary string) error {
	_, err := output(ctx, root, "go", "build", "-o", binary, "./cmd/hapax")
	return err
}

func buildCommit(ctx context.Context, root, revision, binary string) error {
	tree := binary + "-source"
	if _, err := output(ctx, root, "git", "archive", "--prefix", filepath.Base(tree)+"/", "-o", tree+".tar", "--end-of-options", revision); err != nil {
		return err
	}
	if _, err := output(ctx, filepath.Dir(tree), "tar", "-xf", tree+".tar"); err != nil {
		return err
	}
	return buildHapax(ctx, tree, binary)
}

// buildPeers compiles the programs in C, and finds Redis. It leaves out libntirpc and
// Redis, with a warning, if they are missing.
func buildPeers(ctx context.Context, dir, root string, cflags ...string) (map[string]string, error) {
	if err := os.CopyFS(dir, sources); err != nil {
		return nil, err
	}
	dir = filepath.Join(dir, "c")
	spec, err := os.ReadFile(filepath.Join(root, "kvprog", "kv.x"))
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "kv.x"), spec, 0o600); err != nil {
		return nil, err
	}
	tirpc, err := libraryFlags(ctx, "libtirpc")
	if err != nil {
		return nil, err
	}

	cc := []string{cmp.Or(os.Getenv("CC"), "cc"), "-O2", "-pthread"}
	compile := func(name string, more ...string) []string {
		return slices.Concat(cc, cflags, []string{"-o", name, name + ".c"}, more)
	}
	steps := [][]string{
		{"rpcgen", "-h", "-o", "kv.h", "kv.x"},
		{"rpcgen", "-c", "-o", "kv_xdr.c", "kv.x"},
		slices.Concat(cc, []string{"-c", "kv_xdr.c"}, tirpc), // rpcgen's code, so without cflags
		compile("tirpc_kv", append([]string{"kv_xdr.o"}, tirpc...)...),
		compile("rpcload"),
		compile("floor"),
	}
	programs := map[string]string{
		"rpcload":    filepath.Join(dir, "rpcload"),
		"floor":      filepath.Join(dir, "floor"),
		"floor-spin": filepath.Join(dir, "floor"),
		"tirpc":      filepath.Join(dir, "tirpc_kv"),
	}
	if ntirpc, err := libraryFlags(ctx, "libntirpc"); err != nil {
		log.Printf("leaving out ntirpc: %v", err)
	} else {
		steps = append(steps, compile("ntirpc_kv", ntirpc...))
		programs["ntirpc"] = filepath.Join(dir, "ntirpc_kv")
	}
	if path, err := exec.LookPath("redis-server"); err != nil {
		log.Printf("leaving out redis: %v", err)
	} else {
		programs["redis"] = path
	}

	for _, step := range steps {
		if _, err := output(ctx, dir, step...); err != nil {
			return nil, err
		}
	}
	return programs, nil
}

// libraryFlags returns the compiler's flags for a library, whose headers then give no warnings.
func libraryFlags(ctx context.Context, library string) ([]string, error) {
	flags, err := output(ctx, "", "pkg-config", "--cflags", "--libs", library)
	return strings.Fields(strings.ReplaceAll(" "+flags, " -I", " -isystem ")), err
}

// output runs a command in dir, and returns what it printed.
func output(ctx context.Context, dir string, argv ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(stdout)), nil
}
