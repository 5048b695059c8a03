package xdr_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/xdr"
)

func decoderOf(t *testing.T, words string) *xdr.Decoder {
	b, err := hex.DecodeString(strings.ReplaceAll(words, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	d := new(xdr.Decoder)
	d.Reset(b)
	return d
}

func TestEachTypeHasTheRFCsBytes(t *testing.T) {
	var e xdr.Encoder
	e.Int32(-2)
	e.Bool(true)
	e.Int64(-2)
	e.Float32(1.5)
	e.Float64(-2)
	e.Quadruple(xdr.Quadruple{0x3f, 0xff})
	e.FixedOpaque([]byte{1, 2, 3})
	e.Opaque([]byte{9}, 1)
	e.String("hapax", 5)
	d := decoderOf(t, "fffffffe 00000001 ffffffff fffffffe 3fc00000 c0000000 00000000"+
		"3fff0000 00000000 00000000 00000000 01020300 00000001 09000000 00000005 68617061 78000000")
	if !bytes.Equal(e.Bytes(), d.Rest()) {
		t.Fatalf("encoded %x\nwant    %x", e.Bytes(), d.Rest())
	}
	got := fmt.Sprint(d.Int32(), d.Bool(), d.Int64(), d.Float32(), d.Float64(), d.Quadruple()[1])
	var fixed [3]byte
	d.FixedOpaque(fixed[:])
	got += fmt.Sprintf(" %v %v %s %d %v", fixed, d.Opaque(1), d.String(5), len(d.Rest()), d.Err())
	if want := "-2 true -2 1.5 -2 255 [1 2 3] [9] hapax 0 <nil>"; got != want {
		t.Errorf("decoded %s, want %s", got, want)
	}
}

func TestDecoderRefusesBeforeItAllocates(t *testing.T) {
	for name, c := range map[string]struct {
		input string
		read  func(*xdr.Decoder)
		want  error
	}{
		"short word":       {"000000", func(d *xdr.Decoder) { d.Uint32() }, xdr.ErrShort},
		"short hyper":      {"00000000", func(d *xdr.Decoder) { d.Uint64() }, xdr.ErrShort},
		"bool of 2":        {"00000002", func(d *xdr.Decoder) { d.Bool() }, xdr.ErrValue},
		"missing padding":  {"00000001 61", func(d *xdr.Decoder) { d.String(9) }, xdr.ErrShort},
		"long string":      {"00000002 61610000", func(d *xdr.Decoder) { d.String(1) }, xdr.ErrBound},
		"claimed opaque":   {"ffffffff 00000000", func(d *xdr.Decoder) { d.Opaque(xdr.Unbounded) }, xdr.ErrShort},
		"long array":       {"00000002 00000000 00000000", func(d *xdr.Decoder) { d.Count(1, 4, 4) }, xdr.ErrBound},
		"claimed array":    {"00000002 00000000", func(d *xdr.Decoder) { d.Count(9, 4, 4) }, xdr.ErrShort},
		"fat elements":     {"00000001 00000000", func(d *xdr.Decoder) { d.Count(9, 4, 8<<20) }, xdr.ErrBudget},
		"empty elements":   {"ffffffff", func(d *xdr.Decoder) { d.Count(xdr.Unbounded, 0, 0) }, xdr.ErrBudget},
		"budget adds up":   {"", func(d *xdr.Decoder) { d.SetBudget(10); d.Reserve(6); d.Reserve(6) }, xdr.ErrBudget},
		"budget is enough": {"", func(d *xdr.Decoder) { d.SetBudget(12); d.Reserve(6); d.Reserve(6) }, nil},
	} {
		d := decoderOf(t, c.input)
		c.read(d)
		if !errors.Is(d.Err(), c.want) {
			t.Errorf("%s: got %v, want %v", name, d.Err(), c.want)
		}
	}
}

func TestTheFirstErrorSticks(t *testing.T) {
	d := decoderOf(t, "00000007 00000001 00000001")
	d.Bool()
	if d.Uint32() != 0 || d.Count(9, 0, 1) != 0 || d.Reserve(1) || d.Enter() || !errors.Is(d.Err(), xdr.ErrValue) {
		t.Errorf("the decoder went on after %v", d.Err())
	}
	for name, write := range map[string]func(*xdr.Encoder){
		"string": func(e *xdr.Encoder) { e.String("ab", 1) },
		"opaque": func(e *xdr.Encoder) { e.Opaque([]byte("ab"), 1) },
		"array":  func(e *xdr.Encoder) { e.Count(2, 1) },
	} {
		var e xdr.Encoder
		write(&e)
		e.Fail(xdr.ErrValue)
		if !errors.Is(e.Err(), xdr.ErrBound) {
			t.Errorf("a long %s gave %v", name, e.Err())
		}
	}
}

func TestNestingIsLimited(t *testing.T) {
	for _, coder := range []interface {
		Enter() bool
		Leave()
		Err() error
	}{new(xdr.Encoder), new(xdr.Decoder)} {
		coder.Enter()
		coder.Leave()
		depth := 0
		for ; depth < 2*xdr.MaxDepth && coder.Enter(); depth++ {
		}
		if depth != xdr.MaxDepth || coder.Err() != xdr.ErrDepth {
			t.Errorf("%T stopped at %d with %v", coder, depth, coder.Err())
		}
	}
}

func TestDecodingCopiesUnlessItBorrows(t *testing.T) {
	for borrow, want := range map[bool]string{false: "a b", true: "x x"} {
		d := decoderOf(t, "00000001 61000000 00000001 62000000")
		input := d.Rest()
		if borrow {
			d.Borrow()
		}
		opaque, text := d.Opaque(1), d.String(1)
		input[4], input[12] = 'x', 'x'
		if got := string(opaque) + " " + text; got != want || cap(opaque) != 1 {
			t.Errorf("borrow=%v: got %q with capacity %d, want %q", borrow, got, cap(opaque), want)
		}
	}
}

// FuzzDecoder reads as a script says, and checks that what was read can be written
// back to the same length.
func FuzzDecoder(f *testing.F) {
	f.Add([]byte{0, 1, 2, 3, 4, 5}, make([]byte, 40))
	f.Add([]byte{3, 4}, []byte("\x00\x00\x00\x01a\x00\x00\x00\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, script, input []byte) {
		var d xdr.Decoder
		var e xdr.Encoder
		d.Reset(input)
		for _, step := range script {
			switch bound := uint32(step) << (step % 32); step % 6 {
			case 0:
				e.Uint32(d.Uint32())
			case 1:
				e.Uint64(d.Uint64())
			case 2:
				e.Bool(d.Bool())
			case 3:
				e.Opaque(d.Opaque(bound), bound)
			case 4:
				e.String(d.String(bound), bound)
			case 5:
				n := d.Count(bound, 4, 8)
				e.Count(n, bound)
				if 4*n > len(d.Rest()) {
					t.Fatalf("%d elements in %d bytes", n, len(d.Rest()))
				}
			}
		}
		if e.Err() != nil || d.Err() == nil && e.Len() != len(input)-len(d.Rest()) {
			t.Fatalf("read %d bytes, wrote %d: %v", len(input)-len(d.Rest()), e.Len(), e.Err())
		}
	})
}
