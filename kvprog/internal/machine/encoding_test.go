package machine

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/xdr"
)

// Logs outlive releases, so a command of format 1 is these bytes for ever.
func TestCommandOfFormat1(t *testing.T) {
	wire, err := hex.DecodeString(strings.Join(strings.Fields(`
		00000001 00000002
		0000000000000064 00000000000000c8 00000003 00000004
		00002248
		00000000 0000000000000007 0000000000000000
		00000000 0000000000000009 0000000000000008 00000000 0000000000000000
		00000003 00000001 6b000000 00000002 68690000 0000000000000000 0000000000000000`), ""))
	if err != nil {
		t.Fatal(err)
	}
	want := Envelope{Format: FORMAT, Command: Command{
		Kind: NUMBERED_WRITE, Limits: Limits{100, 200, 3, 4}, Room: 8776, Client: ClerkID(7), Seq: 9, Ack: 8,
		Write: Write{Op: int32(kvprog.KV_OP_APPEND), Key: "k", Value: []byte("hi")},
	}}

	var got Envelope
	if err := xdr.Unmarshal(wire, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v; want %+v", got, err, want)
	}
	if encoded, err := xdr.Append(nil, &want); err != nil || !bytes.Equal(encoded, wire) {
		t.Errorf("encoded %x, %v; want %x", encoded, err, wire)
	}
	wire[3] = NewestFormat + 1
	if err := xdr.Unmarshal(wire, &got); err == nil {
		t.Error("a command of a newer format was decoded")
	}
}

func TestUnknownCommandIsAnError(t *testing.T) {
	if err := New(nil, Marks{}).Apply(&Command{Kind: 99}, new(Result)); err == nil {
		t.Error("a command of no known kind was applied")
	}
}

func TestEntrySizeIsTheEncodedSize(t *testing.T) {
	for n := range 9 {
		encoded, err := xdr.Append(nil, &kvprog.KVResult{Entry: kvprog.KVEntry{Value: make([]byte, n)}})
		if err != nil || len(encoded) != ReplySize(n) {
			t.Errorf("ReplySize(%d) = %d; the result takes %d bytes, %v", n, ReplySize(n), len(encoded), err)
		}
	}
}

func TestCommandOfFormat2(t *testing.T) {
	wire, err := hex.DecodeString(strings.Join(strings.Fields(`
		00000002 00000008
		0000000000000064 00000000000000c8 00000003 00000004
		00002248
		00000000 0000000000000000 0000000000000000
		00000000 0000000000000000 0000000000000000 00000000 0000000000000000
		00000003 00000001 6b000000 00000002 68690000 0000000000000000 0000000000000000
		01020000000000000000000000000000 0000000000000005 000002bc 00002249
		0001d4c0 00000001 0000000000000006 0000000000000007
		0000000000000009`), ""))
	if err != nil {
		t.Fatal(err)
	}
	want := Envelope{Format: 2, Command: Command{
		Kind: CACHED_WRITE, Limits: Limits{100, 200, 3, 4}, Room: 8776,
		Write:       Write{Op: int32(kvprog.KV_OP_APPEND), Key: "k", Value: []byte("hi")},
		Call:        Call{Digest: [16]byte{1, 2}, Host: 5, Port: 700, MaxReply: 8777},
		CacheLimits: CacheLimits{TTLMs: 120_000, AnyPort: true, Entries: 6, Bytes: 7},
		Horizon:     9,
	}}

	var got Envelope
	if err := xdr.Unmarshal(wire, &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v; want %+v", got, err, want)
	}
	if encoded, err := xdr.Append(nil, &want); err != nil || !bytes.Equal(encoded, wire) {
		t.Errorf("encoded %x, %v; want %x", encoded, err, wire)
	}
	for _, kind := range []Kind{CACHED_WRITE, AGE_CACHE} {
		if format := (&Command{Kind: kind}).Format(); format != 2 {
			t.Errorf("%v has format %d", kind, format)
		}
	}
}
