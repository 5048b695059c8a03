package main

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/process"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

func TestTheFirstInterruptEndsAWaitForAClustersTLSFiles(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"cluster status --cluster 127.0.0.1:1 --tls-ca fifo",
		"serve --data d --node a --cluster a=127.0.0.1:1 --cluster-tls-ca fifo --cluster-tls-key fifo --cluster-tls-cert fifo",
	} {
		dir := t.TempDir()
		check(t, syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
		fifo, err := os.OpenFile(filepath.Join(dir, "fifo"), os.O_RDWR, 0)
		check(t, err)
		defer fifo.Close()
		c := newChild(t, dir, line).start()
		feedOneByte(t, fifo)
		c.cmd.Process.Signal(os.Interrupt)
		c.exits(exitFailed)
		c.says("interrupted")
	}
}

// A key that serves both clients and nodes is read once.
func TestNodeTakesItsKeyFromAPipe(t *testing.T) {
	t.Parallel()
	authority := testenv.NewAuthority(t)
	id := authority.Issue(t, "a")
	key, err := os.ReadFile(id.KeyFile)
	check(t, err)
	dir := t.TempDir()
	fifo := filepath.Join(dir, "fifo")
	check(t, syscall.Mkfifo(fifo, 0o600))
	go os.WriteFile(fifo, key, 0o600)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	server, err := process.Serve(ctx, "hapax", "--data", filepath.Join(dir, "data"), "--node", "a", "--cluster", "a="+testenv.LastingAddress(t),
		"--tls-ca", authority.File, "--tls-cert", id.CertFile, "--tls-key", fifo)
	check(t, err)
	server.Kill()
}
