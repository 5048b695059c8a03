package xdr_test

import (
	"bytes"
	"reflect"
	"testing"

	goxdr "github.com/rasky/go-xdr/xdr2"
	"pgregory.net/rapid"

	"github.com/hapax-rpc/hapax/xdr"
)

// agree checks, on seeded random values, that a codec writes the bytes that
// go-xdr writes, and that each reads the other's.
func agree[T any](t *testing.T, name string, values *rapid.Generator[T], write func(*xdr.Encoder, T), read func(*xdr.Decoder) T) {
	t.Run(name, func(t *testing.T) {
		for seed := range 300 {
			want := values.Example(seed)
			var theirs bytes.Buffer
			if _, err := goxdr.Marshal(&theirs, want); err != nil {
				t.Fatal(err)
			}
			var e xdr.Encoder
			write(&e, want)
			if e.Err() != nil || !bytes.Equal(e.Bytes(), theirs.Bytes()) {
				t.Fatalf("seed %d: wrote %x, %v; go-xdr wrote %x", seed, e.Bytes(), e.Err(), theirs.Bytes())
			}
			var d xdr.Decoder
			d.Reset(theirs.Bytes())
			if seed%2 == 0 {
				d.Borrow()
			}
			if got := read(&d); d.Err() != nil || len(d.Rest()) > 0 || !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: read %v, %v; want %v", seed, got, d.Err(), want)
			}
			var got T
			if _, err := goxdr.Unmarshal(bytes.NewReader(e.Bytes()), &got); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: go-xdr read %v, %v; want %v", seed, got, err, want)
			}
		}
	})
}

// sliceOrNil draws slices, the empty one as nil, like both decoders.
func sliceOrNil[T any]() *rapid.Generator[[]T] {
	return rapid.Map(rapid.SliceOf(rapid.Make[T]()), func(s []T) []T { return append([]T(nil), s...) })
}

func TestAgainstGoXDR(t *testing.T) {
	agree(t, "int", rapid.Int32(), (*xdr.Encoder).Int32, (*xdr.Decoder).Int32)
	agree(t, "unsigned int", rapid.Uint32(), (*xdr.Encoder).Uint32, (*xdr.Decoder).Uint32)
	agree(t, "hyper", rapid.Int64(), (*xdr.Encoder).Int64, (*xdr.Decoder).Int64)
	agree(t, "unsigned hyper", rapid.Uint64(), (*xdr.Encoder).Uint64, (*xdr.Decoder).Uint64)
	agree(t, "bool", rapid.Bool(), (*xdr.Encoder).Bool, (*xdr.Decoder).Bool)
	agree(t, "float", rapid.Float32(), (*xdr.Encoder).Float32, (*xdr.Decoder).Float32)
	agree(t, "double", rapid.Float64(), (*xdr.Encoder).Float64, (*xdr.Decoder).Float64)
	agree(t, "quadruple", rapid.Make[xdr.Quadruple](), (*xdr.Encoder).Quadruple, (*xdr.Decoder).Quadruple)
	agree(t, "string", rapid.Map(sliceOrNil[byte](), func(b []byte) string { return string(b) }),
		func(e *xdr.Encoder, s string) { e.String(s, xdr.Unbounded) },
		func(d *xdr.Decoder) string { return d.String(xdr.Unbounded) })
	agree(t, "opaque", sliceOrNil[byte](),
		func(e *xdr.Encoder, b []byte) { e.Opaque(b, xdr.Unbounded) },
		func(d *xdr.Decoder) []byte { return d.Opaque(xdr.Unbounded) })
	agree(t, "fixed opaque", rapid.Make[[5]byte](),
		func(e *xdr.Encoder, b [5]byte) { e.FixedOpaque(b[:]) },
		func(d *xdr.Decoder) (b [5]byte) { d.FixedOpaque(b[:]); return b })
	agree(t, "array", sliceOrNil[int64](),
		func(e *xdr.Encoder, s []int64) {
			e.Count(len(s), xdr.Unbounded)
			for _, n := range s {
				e.Int64(n)
			}
		},
		func(d *xdr.Decoder) (s []int64) {
			for range d.Count(xdr.Unbounded, 8, 8) {
				s = append(s, d.Int64())
			}
			return s
		})
}
