// Release builds the archives of a release, and their checksums. From the
// module's directory:
//
//	go run ./cmd/internal/release -version v1.0.0
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const allTargets = "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64,windows/arm64"

var versionForm = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?$`)

func main() {
	version := flag.String("version", "", "the release's version, such as v1.0.0")
	out := flag.String("out", "dist", "the directory for the archives")
	targets := flag.String("targets", allTargets, "the systems to build for")
	flag.Parse()
	log.SetFlags(0)
	if err := release(*version, *out, strings.Split(*targets, ",")); err != nil {
		log.Fatal("release: ", err)
	}
}

func release(version, out string, targets []string) error {
	if !versionForm.MatchString(version) {
		return errors.New("give -version, such as v1.0.0")
	}
	if err := os.MkdirAll(out, 0o777); err != nil {
		return err
	}
	var sums []byte
	for _, target := range targets {
		name, archive, err := build(version, target)
		if err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
		path := filepath.Join(out, name)
		if err := os.WriteFile(path, archive, 0o666); err != nil {
			return err
		}
		fmt.Println(path)
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive), name)
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o666)
}

// build returns the name and the bytes of one system's archive.
func build(version, target string) (string, []byte, error) {
	stage, err := os.MkdirTemp("", "hapax-release")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(stage)
	system, arch, _ := strings.Cut(target, "/")
	name := fmt.Sprintf("hapax-%s-%s-%s", version, system, arch)
	dir := filepath.Join(stage, name)
	if err := copyDocuments(dir); err != nil {
		return "", nil, err
	}
	compile := exec.Command("go", "build", "-trimpath", "-ldflags", "-s -w -X main.version="+version, "-o", dir, "./cmd/hapax")
	compile.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+arch)
	compile.Stderr = os.Stderr
	if err := compile.Run(); err != nil {
		return "", nil, err
	}
	if system == "windows" {
		archive, err := zipOf(os.DirFS(stage))
		return name + ".zip", archive, err
	}
	archive, err := tarOf(os.DirFS(stage))
	return name + ".tar.gz", archive, err
}
