package sample

import (
	"bytes"
	"encoding/binary"
	"errors"
	"reflect"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/hapax-rpc/hapax/xdr"
)

type codec interface {
	xdr.Marshaler
	xdr.Unmarshaler
}

type sizer interface{ SizeXDR() int }

// encode also checks SizeXDR, so every value that a test writes does.
func encode(t testing.TB, v xdr.Marshaler) []byte {
	t.Helper()
	b, err := xdr.Append(nil, v)
	if err != nil {
		t.Fatal(err)
	}
	if size := v.(sizer).SizeXDR(); size != len(b) {
		t.Fatalf("%T takes %d bytes, but SizeXDR says %d", v, len(b), size)
	}
	return b
}

func words(ws ...uint32) []byte {
	b, _ := binary.Append(nil, binary.BigEndian, ws)
	return b
}

func zeroOf(v codec) codec { return reflect.New(reflect.TypeOf(v).Elem()).Interface().(codec) }

func TestTypesBeyondRpcgen(t *testing.T) {
	for _, test := range []struct {
		value codec
		wire  []byte
	}{
		{&Wide{0x3f, 0xff, 15: 1}, words(0x3fff0000, 0, 0, 1)},
		{&Chain{true, &ChainLink{7, Chain{}}}, words(1, 7, 0)},
		{&Forest{nil, {nil}}, words(2, 0, 1, 0)},
		{&Twice{new(List(nil)), []List{nil, {Value: 5}}}, words(1, 0, 2, 0, 1, 5, 0)},
		{new(Color(99)), words(99)},
	} {
		if got := encode(t, test.value); !bytes.Equal(got, test.wire) {
			t.Errorf("%T is written %x, want %x", test.value, got, test.wire)
		}
		got := zeroOf(test.value)
		if err := xdr.Unmarshal(test.wire, got); err != nil || !reflect.DeepEqual(got, test.value) {
			t.Errorf("%T is read as %v, %v", got, got, err)
		}
	}
	if got := BLUE.String() + " " + Color(99).String(); got != "BLUE color(99)" {
		t.Error(got)
	}
}

func TestEncodersRefuseWhatDecodersDo(t *testing.T) {
	for _, test := range []struct {
		value codec
		wire  []byte
		want  error
	}{
		{new(Label("sixsix")), words(6, 0, 0), xdr.ErrBound},
		{&Labels{"", "", "", ""}, words(4, 0, 0, 0, 0), xdr.ErrBound},
		{&Sequences{Bytes: make([]byte, 6)}, words(0, 6, 0, 0, 0, 0, 0, 0, 0), xdr.ErrBound},
		{&ByEnum{C: 3}, words(3), xdr.ErrValue},
		{&ByBool{Set: false}, words(0), xdr.ErrValue},
		{&Chain{More: true}, words(2), xdr.ErrValue},
	} {
		if _, err := xdr.Append(nil, test.value); !errors.Is(err, test.want) {
			t.Errorf("encoding %T: %v, want %v", test.value, err, test.want)
		}
		if err := xdr.Unmarshal(test.wire, zeroOf(test.value)); !errors.Is(err, test.want) {
			t.Errorf("decoding %T: %v, want %v", test.value, err, test.want)
		}
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	wire := encode(t, new(example()))
	for n := range wire {
		if err := xdr.Unmarshal(wire[:n], new(Everything)); !errors.Is(err, xdr.ErrShort) {
			t.Fatalf("%d of %d bytes: %v", n, len(wire), err)
		}
	}
}

func TestMemoryBudget(t *testing.T) {
	if err := xdr.Unmarshal(append(words(1000), make([]byte, 4000)...), new(Rooms)); !errors.Is(err, xdr.ErrBudget) {
		t.Errorf("an array: %v", err)
	}
	if err := xdr.Unmarshal(append(bytes.Repeat(words(0, 1), 1000), words(0, 0)...), new(RoomList)); !errors.Is(err, xdr.ErrBudget) {
		t.Errorf("a list: %v", err)
	}
}

func TestMillionNodeLists(t *testing.T) {
	const n = 1_000_000
	defer debug.SetMaxStack(debug.SetMaxStack(1 << 20)) // recursion would crash
	for value, wire := range map[codec][]byte{
		new(Node):   append(bytes.Repeat(words(7, 1), n-1), words(7, 0)...),
		new(Middle): slices.Concat(bytes.Repeat(words(7, 1), n-1), words(7, 0), bytes.Repeat(words(8), n)),
	} {
		if err := xdr.Unmarshal(wire, value); err != nil {
			t.Fatalf("%T: %v", value, err)
		}
		if !bytes.Equal(encode(t, value), wire) {
			t.Errorf("%T changed", value)
		}
	}
}

func TestRingsAreRefused(t *testing.T) {
	for length := 1; length <= 12; length++ {
		nodes, middles := make([]Node, length), make([]Middle, length)
		for i := range length - 1 {
			nodes[i].Next, middles[i].Next = &nodes[i+1], &middles[i+1]
		}
		encode(t, &nodes[0])
		encode(t, &middles[0])
		for back := range length {
			nodes[length-1].Next, middles[length-1].Next = &nodes[back], &middles[back]
			for _, v := range []codec{&nodes[0], &middles[0]} {
				if _, err := xdr.Append(nil, v); !errors.Is(err, xdr.ErrValue) {
					t.Errorf("%T, from node %d back to %d: %v", v, length-1, back, err)
				}
				v.(sizer).SizeXDR() // must end
			}
		}
	}
}

func TestSizeOfEndlessValuesEnds(t *testing.T) {
	tree := new(Tree)
	tree.Left = tree
	tree.Right = tree
	if size := tree.SizeXDR(); size != 0 {
		t.Errorf("a tree that is its own child has size %d", size)
	}
	if size := (&Chain{More: true}).SizeXDR(); size != 0 {
		t.Errorf("a chain with a nil arm has size %d", size)
	}
}

func TestSizeDoesNotAllocate(t *testing.T) {
	v := example()
	v.Root = nil
	if n := testing.AllocsPerRun(10, func() { v.SizeXDR() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestNestingIsLimited(t *testing.T) {
	nested := func(depth int) (*Tree, []byte) {
		tree := new(Tree)
		for range depth - 1 {
			tree = &Tree{Left: tree}
		}
		return tree, append(bytes.Repeat(words(1), depth-1), make([]byte, 4+8*depth)...)
	}
	for depth, want := range map[int]error{xdr.MaxDepth: nil, xdr.MaxDepth + 1: xdr.ErrDepth} {
		tree, wire := nested(depth)
		if _, err := xdr.Append(nil, tree); !errors.Is(err, want) {
			t.Errorf("encoding %d levels: %v", depth, err)
		}
		if err := xdr.Unmarshal(wire, new(Tree)); !errors.Is(err, want) {
			t.Errorf("decoding %d levels: %v", depth, err)
		}
	}
	for _, v := range []codec{new(Chain), new(Forest)} {
		if err := xdr.Unmarshal(bytes.Repeat(words(1), 10*xdr.MaxDepth), v); !errors.Is(err, xdr.ErrDepth) {
			t.Errorf("%T: %v", v, err)
		}
	}
}

// FuzzDecode checks that whatever decodes also encodes, to bytes that are stable.
func FuzzDecode(f *testing.F) {
	f.Add(encode(f, new(example())))
	f.Fuzz(func(t *testing.T, wire []byte) {
		for _, v := range []codec{new(Everything), new(Chain), new(Forest), new(Twice), new(Tree)} {
			if xdr.Unmarshal(wire, v) != nil {
				continue
			}
			clean, again := encode(t, v), zeroOf(v)
			if err := xdr.Unmarshal(clean, again); err != nil || len(clean) > len(wire) || !bytes.Equal(encode(t, again), clean) {
				t.Fatalf("%T changed: %v", v, err)
			}
		}
	})
}
