//go:build linux

package interop

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

const transcript = `get missing: 1
put: 0 ""
append: 0 "one"
get: 0 "onetwo"
swap: 0 ""
swap again: 3
create: 0 ""
create again: 0 ""
rival create: 2
list: a
list: b
delete: 0 ""
ids rise: 1
append: 0 ""
append: 0 ""
get: 0 "x"
drc_hits: 1
clerk append: 0 ""
clerk append again: 0 ""
slot append: 0 "x"
slot append again: 0 "x"
get: 0 "xx"
procedure 99: RPC: Procedure unavailable
no arguments: RPC: Server can't decode arguments
version 9: RPC: Program/version mismatch 1 to 3
another program: RPC: Program unavailable
put large: 0 ""
`

func TestCClientAgainstOurServer(t *testing.T) {
	t.Parallel()
	client := buildC(t, "client")
	eachTransport(t, func(t *testing.T, transport string) {
		want := transcript + map[string]string{"tcp": "get large: 0, intact: 1\n", "udp": "get large: 10, intact: 0\n"}[transport]
		if got := run(t, client, transport, serve(t, "off").port, "basics", "retry", "sequenced", "errors", "large"); got != want {
			t.Errorf("got:\n%s\nwant:\n%s", got, want)
		}
	})
}

func dial(t testing.TB, dialer oncrpc.Dialer, network, address string) *oncrpc.Client {
	t.Helper()
	rpc, err := dialer.Dial(t.Context(), network, address)
	testenv.Check(t, err)
	t.Cleanup(func() { rpc.Close() })
	return rpc
}

func TestOurClientAgainstCServer(t *testing.T) {
	t.Parallel()
	server := buildC(t, "server")
	eachTransport(t, func(t *testing.T, transport string) {
		ports := testenv.Start(t, command(t, server)).Await(`listening on (\d+) (\d+)\n`)
		address, size := "127.0.0.1:"+ports[0], 8001
		if transport == "tcp" {
			address, size = "127.0.0.1:"+ports[1], kvprog.KV_MAX_VALUE-1 // libtirpc sends this in many fragments
		}
		rpc := dial(t, oncrpc.Dialer{}, transport, address)
		ctx, kv := t.Context(), kvprog.NewKVV1Client(rpc)

		if got, err := kv.KVGet(ctx, "k"); err != nil || got.Status != kvprog.KV_NOENT {
			t.Errorf("a missing key: %v, %v", got.Status, err)
		}
		value := bytes.Repeat([]byte{0, 1, 254}, size)[:size]
		_, err := kv.KVPut(ctx, kvprog.KVPair{Key: "k", Value: value})
		testenv.Check(t, err)
		if got, err := kv.KVGet(ctx, "k"); err != nil || got.Entry.Revision != 1 || !bytes.Equal(got.Entry.Value, value) {
			t.Errorf("a large value: %d bytes at revision %d, %v", len(got.Entry.Value), got.Entry.Revision, err)
		}

		user := oncrpc.Cred{Flavor: oncrpc.AuthSys, Machine: "odd", UID: 1234, GIDs: []uint32{1, 2}}
		if got, err := kvprog.NewKVV1Client(dial(t, oncrpc.Dialer{Cred: user}, transport, address)).KVNextID(ctx); err != nil || got.ID != 1234 {
			t.Errorf("the server saw uid %d, %v", got.ID, err)
		}

		for proc, want := range map[oncrpc.Proc]error{
			{Program: kvprog.KV_PROG, Version: 1}:                               nil,
			{Program: kvprog.KV_PROG + 1, Version: 1}:                           oncrpc.ErrProgUnavail,
			{Program: kvprog.KV_PROG, Version: 2}:                               &oncrpc.Error{Status: oncrpc.ProgMismatch},
			{Program: kvprog.KV_PROG, Version: 1, Procedure: 99}:                oncrpc.ErrProcUnavail,
			{Program: kvprog.KV_PROG, Version: 1, Procedure: kvprog.KV_PUT}:     oncrpc.ErrGarbageArgs,
			{Program: kvprog.KV_PROG, Version: 1, Procedure: kvprog.KV_STATS}:   oncrpc.ErrSystem,
			{Program: kvprog.KV_PROG, Version: 1, Procedure: kvprog.KV_NEXT_ID}: oncrpc.ErrAuthTooWeak,
		} {
			// Every call carries a key over its bound, which only PUT reads.
			err := rpc.Call(ctx, proc, func(e *xdr.Encoder) { e.Uint32(kvprog.KV_MAX_KEY + 1) }, nil)
			if !errors.Is(err, want) {
				t.Errorf("%+v: got %v, want %v", proc, err, want)
			}
		}
		concurrentPuts(t, kv)
	})
}

// concurrentPuts demands that calls in flight together each get a reply of their own.
func concurrentPuts(t *testing.T, kv *kvprog.KVV1Client) {
	var revisions sync.Map
	var calls sync.WaitGroup
	for i := range 32 {
		calls.Go(func() {
			got, err := kv.KVPut(t.Context(), kvprog.KVPair{Key: "k", Value: fmt.Append(nil, i)})
			if _, seen := revisions.LoadOrStore(got.Entry.Revision, i); err != nil || seen {
				t.Errorf("put %d: revision %d, %v", i, got.Entry.Revision, err)
			}
		})
	}
	calls.Wait()
}
