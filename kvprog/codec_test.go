package kvprog

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"testing"
	"time"

	goxdr "github.com/rasky/go-xdr/xdr2"
	"pgregory.net/rapid"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestSpecIsTheContract(t *testing.T) {
	contract, err := os.ReadFile(testenv.Shared(t, "kv.x"))
	if err != nil {
		t.Fatal(err)
	}
	if ours, err := os.ReadFile("kv.x"); err != nil || !bytes.Equal(ours, contract) {
		t.Errorf("kv.x differs from the published contract (%v)", err)
	}
}

// go-xdr walks generated structs as they are, but needs tags for a union.
type (
	taggedResult struct {
		Status KVStatus `xdr:"union"`
		Entry  KVEntry  `xdr:"unioncase=0"`
	}
	taggedListResult struct {
		Status KVStatus `xdr:"union"`
		Page   KVPage   `xdr:"unioncase=0"`
	}
	taggedWrite struct {
		Op     KVOp         `xdr:"union"`
		Put    KVPair       `xdr:"unioncase=2"`
		Append KVPair       `xdr:"unioncase=3"`
		Key    KVKey        `xdr:"unioncase=4"`
		Create KVCreateArgs `xdr:"unioncase=5"`
		Swap   KVSwapArgs   `xdr:"unioncase=6"`
	}
	taggedSlotWrite struct {
		Session KVSessionID
		Slot    uint32
		Seq     uint64
		Write   taggedWrite
	}
)

type message interface {
	xdr.Marshaler
	xdr.Unmarshaler
}

// forGoXDR returns a pointer to a copy of v that go-xdr can walk.
func forGoXDR(v message) any {
	switch v := v.(type) {
	case *KVResult:
		return new(taggedResult(*v))
	case *KVListResult:
		return new(taggedListResult(*v))
	case *KVSlotWriteArgs:
		return &taggedSlotWrite{v.Session, v.Slot, v.Seq, taggedWrite(v.Write)}
	}
	clone := reflect.New(reflect.TypeOf(v).Elem())
	clone.Elem().Set(reflect.ValueOf(v).Elem())
	return clone.Interface()
}

func randomMessage[T any, P interface {
	*T
	message
}](fix func(P, *rapid.T)) *rapid.Generator[message] {
	return rapid.Custom(func(t *rapid.T) message {
		v := P(new(rapid.Make[T]().Draw(t, "")))
		if fix != nil {
			fix(v, t)
		}
		return v
	})
}

func TestCodecsAgainstGoXDR(t *testing.T) {
	ops := rapid.SampledFrom([]KVOp{KV_OP_NONE, KV_OP_PUT, KV_OP_APPEND, KV_OP_DELETE, KV_OP_CREATE, KV_OP_SWAP})
	for _, messages := range []*rapid.Generator[message]{
		randomMessage[KVPair](nil), randomMessage[KVCreateArgs](nil), randomMessage[KVSwapArgs](nil),
		randomMessage[KVListArgs](nil), randomMessage[KVStats](nil), randomMessage[KVClerkGetArgs](nil), randomMessage[KVSession](nil),
		randomMessage(func(v *KVResult, _ *rapid.T) { v.Status &= 1 }),
		randomMessage(func(v *KVListResult, _ *rapid.T) { v.Status &= 1 }),
		randomMessage(func(v *KVSlotWriteArgs, t *rapid.T) { v.Write.Op = ops.Draw(t, "") }),
	} {
		compared := 0
		for seed := range 200 {
			v := messages.Example(seed)
			ours, err := xdr.Append(nil, v)
			if err != nil {
				continue // over a bound, which go-xdr knows nothing of
			}
			compared++
			var theirs bytes.Buffer
			if _, err := goxdr.Marshal(&theirs, forGoXDR(v)); err != nil || !bytes.Equal(ours, theirs.Bytes()) {
				t.Fatalf("%T, seed %d: wrote %x; go-xdr wrote %x, %v", v, seed, ours, theirs.Bytes(), err)
			}
			got := reflect.New(reflect.TypeOf(v).Elem()).Interface().(message)
			want := forGoXDR(got)
			if _, err := goxdr.Unmarshal(&theirs, want); err != nil {
				t.Fatal(err)
			}
			if err := xdr.Unmarshal(ours, got); err != nil || !reflect.DeepEqual(forGoXDR(got), want) {
				t.Fatalf("%T, seed %d: read %v, %v; go-xdr read %v", v, seed, got, err, want)
			}
		}
		if compared < 100 {
			t.Errorf("only %d values of %T were within their bounds", compared, messages.Example(0))
		}
	}
}

// BenchmarkCodecs reports as x-go-xdr how many times as fast as go-xdr the generated
// code is. Both reuse their buffers; "decode" copies, and "borrow" is the server's way.
func BenchmarkCodecs(b *testing.B) {
	pair := KVPair{"key-000000012345", bytes.Repeat([]byte{'v'}, 64)}
	var page KVPage
	for i := range 100 {
		page.Keys = append(page.Keys, KVKey(fmt.Sprintf("key-%012d", i)))
	}
	for _, v := range []message{
		&pair,
		&KVResult{Entry: KVEntry{7, pair.Value}},
		&KVSlotWriteArgs{Seq: 1, Write: KVWrite{Op: KV_OP_APPEND, Append: pair}},
		&KVListResult{Page: page},
	} {
		wire, _ := xdr.Append(nil, v)
		name, tagged := reflect.TypeOf(v).Elem().Name(), forGoXDR(v)
		var (
			e xdr.Encoder
			d xdr.Decoder
			w bytes.Buffer
			r bytes.Reader
		)
		unmarshal := func() { r.Reset(wire); goxdr.Unmarshal(&r, tagged) }
		b.Run(name+"/encode", versus(
			func() { e.Reset(e.Bytes()[:0]); v.EncodeXDR(&e) },
			func() { w.Reset(); goxdr.Marshal(&w, tagged) }))
		b.Run(name+"/decode", versus(func() { d.Reset(wire); v.DecodeXDR(&d) }, unmarshal))
		b.Run(name+"/borrow", versus(func() { d.Reset(wire); d.Borrow(); v.DecodeXDR(&d) }, unmarshal))
	}
}

// versus alternates between the two in short batches and compares the best batch
// of each, so that other work on the machine counts against neither.
func versus(ours, theirs func()) func(*testing.B) {
	const batch = 200
	timed := func(f func()) time.Duration {
		start := time.Now()
		for range batch {
			f()
		}
		return time.Since(start)
	}
	return func(b *testing.B) {
		best, theirBest := time.Hour, time.Hour
		for b.Loop() {
			best, theirBest = min(best, timed(ours)), min(theirBest, timed(theirs))
		}
		b.ReportMetric(float64(best)/batch, "ns/op")
		b.ReportMetric(float64(theirBest)/float64(best), "x-go-xdr")
	}
}
