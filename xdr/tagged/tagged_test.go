package tagged_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	goxdr "github.com/rasky/go-xdr/xdr2"
	"pgregory.net/rapid"

	"github.com/hapax-rpc/hapax/xdr"
	"github.com/hapax-rpc/hapax/xdr/tagged"
)

type node struct {
	N    int32
	Next *node `xdr:"optional"`
}

type choice struct {
	Kind  uint32   `xdr:"union"`
	Text  string   `xdr:"unioncase=1,max=4"`
	Empty struct{} `xdr:"unioncase=2"`
	Node  *node    `xdr:"unioncase=4294967295"`
}

type open struct {
	Status int16  `xdr:"union,default"`
	Text   string `xdr:"unioncase=0"`
	Found  bool   `xdr:"union"`
	Value  uint64 `xdr:"unioncase=1"`
}

// sattr3 is NFSv3's. Its unions have values that no field claims.
type sattr3 struct {
	Mode struct {
		Set  bool   `xdr:"union"`
		Mode uint32 `xdr:"unioncase=1"`
	}
	Size struct {
		Set  uint32 `xdr:"union"`
		Size uint64 `xdr:"unioncase=1"`
	}
	Atime, Mtime struct {
		How  int32     `xdr:"union"`
		Time [2]uint32 `xdr:"unioncase=2"`
	}
}

type flat struct {
	Small  int8
	Big    int64
	Real   float64
	Name   string
	Blob   []byte
	Fixed  [5]byte
	Ints   []uint8  `xdr:"opaque=false"`
	Old    [2]uint8 `xdropaque:"false"`
	Grid   [][2]uint16
	Open   []open
	Option *string `xdr:"optional"`
	Single float32
	Attrs  sattr3
}

type everything struct {
	Flat    flat
	Choices []choice
	List    *node `xdr:"optional"`
	Table   map[string][]int32
	When    []time.Time
	Nested  []everything
	Twice   *int32 `xdr:"optional,optional=false"`
	hidden  int32
}

type (
	tree     []tree
	endless  struct{ Left, Right *endless }
	ring     *ring
	ringArms struct {
		Kind int32 `xdr:"union,default"`
		Ring ring  `xdr:"unioncase=1"`
	}
	hugeArm struct {
		Kind int32          `xdr:"union"`
		Big  *[8 << 20]byte `xdr:"unioncase=1"`
	}
	bigArms struct {
		Kind int32          `xdr:"union,default"`
		Big  *[1 << 20]byte `xdr:"unioncase=1"`
	}
)

func words(w ...uint32) (b []byte) {
	for _, v := range w {
		b = binary.BigEndian.AppendUint32(b, v)
	}
	return b
}

func TestAgreesWithGoXDRAndStopsAtTheValuesEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := rapid.Make[flat]().Draw(t, "v")
		var want bytes.Buffer
		if _, err := goxdr.Marshal(&want, v); err != nil {
			t.Fatal(err)
		}
		got, err := xdr.Append(nil, tagged.Of(v))
		if err != nil || !bytes.Equal(got, want.Bytes()) {
			t.Fatalf("encoded %x, %v; want %x", got, err, want.Bytes())
		}
		var d xdr.Decoder
		d.Reset(append(got, words(77)...))
		var ours, theirs flat
		tagged.Of(&ours).DecodeXDR(&d)
		goxdr.Unmarshal(&want, &theirs)
		if next := d.Uint32(); next != 77 || !reflect.DeepEqual(ours, theirs) {
			t.Fatalf("decoded %+v then %d, %v; want %+v", ours, next, d.Err(), theirs)
		}
	})
}

func example() everything {
	v := everything{
		Flat:    flat{Name: "a name", Blob: make([]byte, 100), Grid: make([][2]uint16, 8), Open: make([]open, 4)},
		Choices: []choice{{Kind: 1, Text: "a"}, {Kind: 2}, {Kind: 3}, {Kind: math.MaxUint32, Node: &node{}}},
		List:    &node{1, &node{2, nil}},
		Table:   map[string][]int32{"k": {1}},
		When:    []time.Time{time.Unix(1, 500).UTC()},
		Nested:  []everything{{}},
	}
	v.hidden = 7
	v.Flat.Attrs.Atime.How = 1 // SET_TO_SERVER_TIME, a void arm
	return v
}

func TestEveryKindAgreesWithGoXDR(t *testing.T) {
	var want bytes.Buffer
	if _, err := goxdr.Marshal(&want, example()); err != nil {
		t.Fatal(err)
	}
	got, err := xdr.Append(nil, tagged.Of(example()))
	if err != nil || !bytes.Equal(got, want.Bytes()) {
		t.Fatalf("encoded %x, %v; want %x", got, err, want.Bytes())
	}
	var ours, theirs everything
	goxdr.Unmarshal(&want, &theirs)
	var d xdr.Decoder
	d.Reset(got)
	d.Borrow()
	tagged.Of(&ours).DecodeXDR(&d)
	for i := range got {
		got[i] = 0xff // the value must not refer to it
	}
	if d.Err() != nil || !reflect.DeepEqual(ours, theirs) {
		t.Errorf("decoded %+v, %v; want %+v", ours, d.Err(), theirs)
	}
}

func BenchmarkBesideGoXDR(b *testing.B) {
	v := example()
	wire, _ := xdr.Append(nil, tagged.Of(&v))
	var buf bytes.Buffer
	out := make([]byte, 0, len(wire))
	for _, c := range []struct {
		name string
		run  func()
	}{
		{"encode/tagged", func() { xdr.Append(out, tagged.Of(&v)) }},
		{"encode/go-xdr", func() { buf.Reset(); goxdr.Marshal(&buf, &v) }},
		{"decode/tagged", func() { xdr.Unmarshal(wire, tagged.Of(new(everything))) }},
		{"decode/go-xdr", func() { goxdr.Unmarshal(bytes.NewReader(wire), new(everything)) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.run()
			}
		})
	}
}

func TestDecodeRefusesCheaply(t *testing.T) {
	for name, c := range map[string]struct {
		into  any
		input []byte
		want  []error
	}{
		"claimed opaque":        {new([]byte), words(1 << 30), []error{xdr.ErrShort}},
		"claimed string":        {new(string), words(1 << 30), []error{xdr.ErrShort}},
		"claimed array":         {new([]int64), words(1 << 27), []error{xdr.ErrShort, xdr.ErrBudget}},
		"claimed map":           {new(map[int32]int32), words(1 << 30), []error{xdr.ErrShort, xdr.ErrBudget}},
		"claimed empty structs": {new([]struct{}), words(1 << 30), []error{xdr.ErrShort, xdr.ErrBudget}},
		"large idle arms":       {new([]bigArms), append(words(1000), make([]byte, 4000)...), []error{xdr.ErrBudget}},
		"a large idle arm":      {new(hugeArm), words(0), []error{xdr.ErrBudget}},
		"over its bound":        {new(choice), words(1, 5, 0, 0), []error{xdr.ErrBound}},
		"long list":             {new(node), bytes.Repeat(words(1), 1<<20), []error{xdr.ErrDepth}},
		"deep slices":           {new(tree), bytes.Repeat(words(1), 1<<20), []error{xdr.ErrDepth}},
		"endless type":          {new(endless), nil, []error{xdr.ErrDepth, xdr.ErrBudget}},
		"endless idle arm":      {new(ringArms), words(0), []error{xdr.ErrDepth, xdr.ErrBudget}},
		"no time":               {new(time.Time), words(0), []error{xdr.ErrValue}},
		"uint16 of 65536":       {new(uint16), words(65536), []error{xdr.ErrValue}},
		"bool of 2":             {new(bool), words(2), []error{xdr.ErrValue}},
		"int8 of 300":           {new(int8), words(300), []error{xdr.ErrValue}},
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			err := xdr.Unmarshal(c.input, tagged.Of(c.into))
			runtime.ReadMemStats(&after)
			if !errors.Is(err, c.want[0]) && !errors.Is(err, c.want[len(c.want)-1]) {
				t.Errorf("got %v, want one of %v", err, c.want)
			}
			if n := after.TotalAlloc - before.TotalAlloc; n > 1<<20 {
				t.Errorf("allocated %d bytes", n)
			}
		})
	}
}

func TestEncodeRefuses(t *testing.T) {
	cycle := &node{}
	cycle.Next = cycle
	var r ring
	r = &r
	for name, c := range map[string]struct {
		value any
		want  error
	}{
		"nil":              {nil, xdr.ErrValue},
		"nil element":      {[]*node{nil}, xdr.ErrValue},
		"nil map value":    {map[string]*node{"k": nil}, xdr.ErrValue},
		"nil in interface": {[]any{(*node)(nil)}, xdr.ErrValue},
		"nil chosen arm":   {choice{Kind: math.MaxUint32}, xdr.ErrValue},
		"over its bound":   {choice{Kind: 1, Text: "12345"}, xdr.ErrBound},
		"cycle":            {cycle, xdr.ErrDepth},
		"ring of pointers": {ringArms{Kind: 1, Ring: r}, xdr.ErrDepth},
	} {
		if _, err := xdr.Append(nil, tagged.Of(c.value)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	for _, wide := range []any{math.MaxInt, uint(math.MaxUint)} {
		if _, err := xdr.Append(nil, tagged.Of(wide)); math.MaxInt > math.MaxInt32 && !errors.Is(err, xdr.ErrValue) {
			t.Errorf("a 64-bit %T: got %v", wide, err)
		}
	}
}

func TestEmptyMapsAreCharged(t *testing.T) {
	const maps = 100
	var d xdr.Decoder
	d.Reset(append(words(maps), make([]byte, 4*maps)...))
	d.SetBudget(16 * maps)
	tagged.Of(new([]map[int32]int32)).DecodeXDR(&d)
	if !errors.Is(d.Err(), xdr.ErrBudget) {
		t.Errorf("got %v", d.Err())
	}
}

func TestDecodeNeedsAPointer(t *testing.T) {
	for _, v := range []any{nil, node{}, (*node)(nil)} {
		if err := xdr.Unmarshal(words(0, 0), tagged.Of(v)); err == nil || !strings.Contains(err.Error(), "non-nil pointer") {
			t.Errorf("%T: got %v", v, err)
		}
	}
}

func TestMistakenTypesAreNamed(t *testing.T) {
	for want, v := range map[string]any{
		"must be a pointer": &struct {
			A int32 `xdr:"optional"`
		}{},
		"must be an integer": &struct {
			A string `xdr:"union"`
		}{},
		"before any field": &struct {
			A int32 `xdr:"unioncase=0"`
		}{},
		"plain decimal": &struct {
			A int32 `xdr:"unioncase=0x10"`
		}{},
		"struct of its own": &struct {
			A *int32 `xdr:"unioncase=1,optional"`
		}{},
		"max=lots": &struct {
			A string `xdr:"max=lots"`
		}{},
		"chan int has no": new(chan int),
	} {
		_, encodeErr := xdr.Append(nil, tagged.Of(v))
		for _, err := range []error{encodeErr, xdr.Unmarshal(words(0, 0), tagged.Of(v))} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%T: got %v, want %q", v, err, want)
			}
		}
	}
}

func TestDecodeReplacesAllOrNothing(t *testing.T) {
	list := []node{{1, &node{}}, {2, nil}}
	if err := xdr.Unmarshal(words(2, 9, 0), tagged.Of(&list)); err == nil || list[0].N != 1 {
		t.Errorf("after short input: %+v, %v", list, err)
	}
	if err := xdr.Unmarshal(words(1, 9, 0), tagged.Of(&list)); err != nil || !reflect.DeepEqual(list, []node{{9, nil}}) {
		t.Errorf("got %+v, %v", list, err)
	}
}

// Whatever decodes must be what go-xdr reads too, and must encode and decode again.
func FuzzDecode(f *testing.F) {
	seed, err := xdr.Append(nil, tagged.Of(example()))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, input []byte) {
		var first, second everything
		if xdr.Unmarshal(input, tagged.Of(&first)) != nil {
			return
		}
		var theirs everything
		if _, err := goxdr.Unmarshal(bytes.NewReader(input), &theirs); err != nil {
			t.Fatal(err)
		}
		if !math.IsNaN(first.Flat.Real) && !math.IsNaN(float64(first.Flat.Single)) && !reflect.DeepEqual(first.Flat, theirs.Flat) {
			t.Fatalf("decoded %+v; go-xdr has %+v", first.Flat, theirs.Flat)
		}
		again, err := xdr.Append(nil, tagged.Of(first))
		if err != nil {
			t.Fatal(err)
		}
		if err := xdr.Unmarshal(again, tagged.Of(&second)); err != nil {
			t.Fatal(err)
		}
	})
}
