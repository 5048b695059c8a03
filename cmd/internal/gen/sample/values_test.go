package sample

import (
	"math"

	"pgregory.net/rapid"
)

// example is the value that testdata/peer.c writes.
func example() Everything {
	numbers := Scalars{-1, 0xfffffffe, -0x100000002, 0xfedcba9876543210, 1.5, -0.1, true, BLUE}
	return Everything{
		Numbers: numbers,
		C:       CTypes{'a', 200, -300, 70000, 7, 8, 1 << 40, [2]int32{'x', 'y'}, []int32{-2, 3}, Netobj("obj"), DesBlock([]byte("8 bytes!"))},
		Runs:    Sequences{"héllo", []byte{0, 0xff}, [3]byte{1, 2, 3}, [2]int32{4, -5}, []bool{true, false, true}, []Scalars{numbers}},
		Named:   Typedefs{9, Blob("blob"), Digest{1, 2, 3, 4, 5}, Pair{6, -7}, Labels{"", "abcde"}, GREEN},
		E:       ByEnum{C: GREEN, Name: "leaf"},
		I:       ByInt{K: 42, Other: 2.5},
		U:       ByUnsigned{K: 0xfffffffe, Maybe: new(int32(11))},
		B:       ByBool{Set: true, Inner: ByEnum{C: BLUE}},
		Items:   &Node{1, &Node{2, nil}},
		Mid:     &Middle{1, &Middle{3, nil, 4}, 2},
		Root:    &Tree{&Tree{nil, 1, nil}, 2, &Tree{nil, 3, nil}},
	}
}

func draw[T any](t *rapid.T) T { return rapid.Make[T]().Draw(t, "") }

// some draws up to most elements, and none as nil, like a decoder.
func some[T any](t *rapid.T, elem *rapid.Generator[T], most int) []T {
	return append([]T(nil), rapid.SliceOfN(elem, 0, most).Draw(t, "")...)
}

// text has no zero bytes, which end a string in C.
func text(most int) *rapid.Generator[string] {
	return rapid.Custom(func(t *rapid.T) string { return string(some(t, rapid.ByteMin(1), most)) })
}

var anyLabel = rapid.Map(text(SMALL), func(s string) Label { return Label(s) })

func drawByEnum(t *rapid.T) ByEnum {
	v := ByEnum{C: rapid.SampledFrom([]Color{RED, GREEN, BLUE}).Draw(t, "")}
	if v.C != BLUE {
		v.Name = anyLabel.Draw(t, "")
	}
	return v
}

func drawTree(t *rapid.T, depth int) *Tree {
	if depth == 0 || draw[bool](t) {
		return nil
	}
	return &Tree{drawTree(t, depth-1), draw[int32](t), drawTree(t, depth-1)}
}

var anyEverything = rapid.Custom(func(t *rapid.T) Everything {
	v := Everything{
		Numbers: draw[Scalars](t),
		C: CTypes{
			C: rapid.Int32Range(0, math.MaxInt8).Draw(t, ""), Uc: uint32(draw[uint8](t)), S: int32(draw[int16](t)),
			L: draw[int32](t), Big: draw[uint64](t), Object: some(t, rapid.Byte(), 1024), Block: draw[DesBlock](t),
		},
		Runs: Sequences{
			text(40).Draw(t, ""), some(t, rapid.Byte(), SMALL), draw[[3]byte](t), draw[[2]int32](t),
			some(t, rapid.Bool(), SMALL), some(t, rapid.Make[Scalars](), 4),
		},
		Named: Typedefs{draw[Counter](t), some(t, rapid.Byte(), 40), draw[Digest](t), draw[Pair](t), some(t, anyLabel, 3), draw[Shade](t)},
		E:     drawByEnum(t),
		I: rapid.SampledFrom([]ByInt{
			{K: -1, Both: draw[Pair](t)}, {K: 0}, {K: rapid.Int32Min(1).Draw(t, ""), Other: draw[float64](t)},
		}).Draw(t, ""),
		U:      rapid.SampledFrom([]ByUnsigned{{K: 0xfffffffe, Maybe: draw[*int32](t)}, {K: 3}}).Draw(t, ""),
		B:      ByBool{Set: true, Inner: drawByEnum(t)},
		Root:   drawTree(t, 5),
		Absent: draw[*Counter](t),
	}
	for _, n := range some(t, rapid.Int32(), 5) {
		v.Items, v.Mid = &Node{n, v.Items}, &Middle{n, v.Mid, ^n}
	}
	return v
})
