package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one that says %q", err, text)
	}
}

var noLimits = machine.Limits{Bytes: math.MaxUint64, ReplyBytes: math.MaxUint64, Clerks: math.MaxUint32, Sessions: math.MaxUint32}

func write(op kvprog.KVOp, key, value string) *machine.Command {
	return &machine.Command{
		Kind: machine.WRITE, Limits: noLimits, Room: math.MaxInt32,
		Write: machine.Write{Op: int32(op), Key: key, Value: []byte(value)},
	}
}

func put(key, value string) *machine.Command { return write(kvprog.KV_OP_PUT, key, value) }

func numberedAppend(who machine.ClientID, seq uint64, key, value string) *machine.Command {
	c := write(kvprog.KV_OP_APPEND, key, value)
	c.Kind, c.Client, c.Seq = machine.NUMBERED_WRITE, who, seq
	return c
}

func commit(b Backend, c *machine.Command) reply {
	var r machine.Result
	check(b.Commit(context.Background(), c, &r))
	return reply{kvprog.KVStatus(r.Status), r.Number, string(r.Value)}
}

func get(b Backend, key string) (string, error) {
	view, err := b.Read(context.Background())
	if err != nil {
		return "", err
	}
	defer view.Release()
	value, _, err := view.Get(nil, key, kvprog.KV_MAX_VALUE)
	return string(value), err
}

func backupOf(d *Disk) []byte {
	s := must(d.Snapshot())
	defer s.Release()
	var b bytes.Buffer
	check(s.WriteBackup(&b))
	return b.Bytes()
}

// noise is n bytes that do not compress, the same for the same seed.
func noise(seed, n int) string {
	b := make([]byte, n)
	rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(b)
	return string(b)
}

// fingerprint differs if any name or byte under dir does.
func fingerprint(dir string) (text string) {
	check(filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		text += "\n" + path
		if err == nil && e.Type().IsRegular() && e.Name() != lockFile {
			text += fmt.Sprintf(" %x", sha256.Sum256(must(os.ReadFile(path))))
		}
		return err
	}))
	return text
}

// flip damages one byte of a file, at the given share of its length.
func flip(path string, share float64) {
	b := must(os.ReadFile(path))
	b[int(share*float64(len(b)-1))] ^= 0x55
	check(os.WriteFile(path, b, 0o600))
}
