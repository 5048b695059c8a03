package kvserver

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// What these files hold is in testdata/format1/README.md.
func TestFormat1(t *testing.T) {
	session := kvprog.KVSessionID([]byte("format-1-session"))
	whole := func(r *rig) {
		r.equal("clerk 7's reply", r.is(ok, "hello")(r.clerk(7, 3, 0, appending("greeting", ","))), uint64(3))
		r.is(kvprog.KV_STALE, "")(r.clerk(8, 1, 0, appending("acked", "x")))
		r.equal("the retried CREATE", r.is(ok, "")(r.KVCreate(r.ctx, creating("lock", "mine", 1))), uint64(2))
		r.equal("revision", r.is(ok, "hello, world")(r.KVGet(r.ctx, "greeting")), uint64(5))
		r.is(kvprog.KV_NOENT, "")(r.KVGet(r.ctx, "acked"))
		r.equal("bytes", r.counter("bytes"), 28)
		r.equal("writes", r.counter("writes"), 0)
	}

	t.Run("directory", func(t *testing.T) {
		dir := t.TempDir()
		check(os.CopyFS(dir, os.DirFS("../../testdata/format1/data")))
		r := start(t, Config{Dir: dir})
		r.equal("the session's reply", r.is(ok, "hello,")(r.slot(session, 1, 1, appending("greeting", " world"))), uint64(5))
		whole(r)
		r.equal("the next id", must(r.KVNextID(r.ctx)).ID, uint64(6))
		r.equal("the next revision", r.is(ok, "")(r.slot(session, 1, 2, putting("k", "v"))), uint64(7))
	})

	t.Run("backup", func(t *testing.T) {
		dir, backup := t.TempDir(), must(os.Open("../../testdata/format1/backup.hapax"))
		defer backup.Close()
		summary := must(Restore(t.Context(), dir, backup))
		r := start(t, Config{Dir: dir})
		r.equal("summary", summary, BackupSummary{Keys: 2, Bytes: 28, Revision: 6})
		r.is(kvprog.KV_BADSESSION, "")(r.slot(session, 1, 1, appending("greeting", " world")))
		whole(r)
	})
}

var busyCall = stockCall{from: "[2001:db8::1]:701", transport: oncrpc.TCP, uid: 7, key: "busy", value: "y"}

// What these files hold is in testdata/format2/README.md.
func TestFormat2(t *testing.T) {
	for name, fill := range map[string]func(dir string){
		"directory": func(dir string) { check(os.CopyFS(dir, os.DirFS("../../testdata/format2/data"))) },
		"backup": func(dir string) {
			must(Restore(t.Context(), dir, bytes.NewReader(must(os.ReadFile("../../testdata/format2/backup.hapax")))))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			fill(dir)
			r := start(t, Config{Dir: dir})
			r.equal("stored replies", r.counter("drc_stored"), 40)
			firstCall.gets(t, r.server, 1)
			for xid := 61; xid < 100; xid++ {
				r.equal("a stored revision", r.is(ok, strings.Repeat("y", xid))(busyCall.underXID(xid).send(r.server)), uint64(2+xid))
			}
			r.is(ok, strings.Repeat("y", 100))(busyCall.underXID(60).send(r.server))
			r.equal("writes", r.counter("writes"), 1)
		})
	}
}
