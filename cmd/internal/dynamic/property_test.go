package dynamic

import (
	"bytes"
	"encoding/json"
	"math"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/xdr"
)

// draw writes a random value of typ, by rules that owe nothing to the package's own.
func draw(t *rapid.T, e *xdr.Encoder, typ *idl.Type, depth int) {
	upTo := func(n int64) int { return rapid.IntRange(0, int(min(n, int64(max(0, 6-depth))))).Draw(t, "length") }
	repeat := func(n int) {
		for range n {
			draw(t, e, typ.Elem, depth+1)
		}
	}
	typ = typ.Underlying()
	switch typ.Kind {
	case idl.Bool:
		e.Bool(rapid.Bool().Draw(t, "bool"))
	case idl.Enum:
		e.Int32(rapid.Int32Range(-6, 3).Draw(t, "enum"))
	case idl.Float:
		e.Float32(rapid.Float32Range(float32(math.Inf(-1)), float32(math.Inf(1))).Draw(t, "float"))
	case idl.Double:
		e.Float64(rapid.Float64Range(math.Inf(-1), math.Inf(1)).Draw(t, "double"))
	case idl.String, idl.Opaque:
		text := rapid.String().Draw(t, "text")
		e.String(text[:min(int64(len(text)), typ.Len.N)], xdr.Unbounded)
	case idl.FixedOpaque:
		e.FixedOpaque(rapid.SliceOfN(rapid.Byte(), int(typ.Len.N), int(typ.Len.N)).Draw(t, "bytes"))
	case idl.Optional:
		n := upTo(1)
		e.Bool(n == 1)
		repeat(n)
	case idl.Array:
		n := upTo(typ.Len.N)
		e.Count(n, xdr.Unbounded)
		repeat(n)
	case idl.FixedArray:
		repeat(int(typ.Len.N))
	case idl.Struct:
		for _, f := range typ.Fields {
			draw(t, e, f.Type, depth)
		}
	case idl.Union:
		arm, n := rapid.SampledFrom(typ.AllArms()).Draw(t, "arm"), int64(77)
		if len(arm.Cases) > 0 {
			n = arm.Cases[0].N
		}
		e.Uint32(uint32(n))
		if arm.Field != nil {
			draw(t, e, arm.Field.Type, depth+1)
		}
	default:
		for range typ.MinSize() / 4 {
			e.Uint32(rapid.Uint32().Draw(t, "word"))
		}
	}
}

func TestWhatItPrintsItAccepts(t *testing.T) {
	proc := procedure(t, "EVERYTHING")
	rapid.Check(t, func(t *rapid.T) {
		var e xdr.Encoder
		draw(t, &e, proc.Args[0], 0)
		printed, err := Args(proc, e.Bytes())
		if err != nil || !json.Valid(printed[0]) || terminal.Safe(string(printed[0])) != string(printed[0]) {
			t.Fatalf("printed %q, %v", printed, err)
		}
		if again, err := EncodeArgs(Target{Procedure: proc}, []string{string(printed[0])}); err != nil || !bytes.Equal(again, e.Bytes()) {
			t.Fatalf("%s\ncame back as %x, %v\nfrom %x", printed[0], again, err, e.Bytes())
		}
	})
}

func TestSampleShowsTheShape(t *testing.T) {
	for name, want := range map[string]string{
		"NODE":  `{"n":0,"next":null}`,
		"PAINT": `{"color":"RED","red":""}`,
		"FEW":   `[0]`,
		"TAG":   `{"hex":"000000"}`,
	} {
		if got := Sample(procedure(t, name).Args[0]); string(got) != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestSamplesOfRealSpecsAreAccepted(t *testing.T) {
	for _, name := range []string{"nfs_prot.x", "nlm_prot.x", "mount.x", "yp.x", "nis.x", "rex.x", "rstat.x"} {
		spec, err := idl.Load([]string{testenv.File(t, filepath.Join("/usr/include/rpcsvc", name))}, idl.Options{})
		if err != nil {
			t.Fatal(err)
		}
		for _, typ := range spec.Types {
			if _, err := EncodeArgs(Target{Procedure: &idl.Procedure{Args: []*idl.Type{typ}}}, []string{string(Sample(typ))}); err != nil {
				t.Errorf("%s: %s: %v", name, typ.Name, err)
			}
		}
	}
}

// settles demands that bytes which decode print as a text that stands for itself from then on.
// The bytes themselves may change once: padding and the payload of a NaN are lost.
func settles(t *testing.T, proc *idl.Procedure, printed json.RawMessage) {
	wire, err := EncodeArgs(Target{Procedure: proc}, []string{string(printed)})
	if err != nil {
		t.Fatalf("%s: %v", printed, err)
	}
	if again, err := Args(proc, wire); err != nil || !bytes.Equal(again[0], printed) {
		t.Fatalf("%s came back as %s, %v", printed, again, err)
	}
}

func FuzzXDR(f *testing.F) {
	proc := procedure(f, "EVERYTHING")
	seed, err := EncodeArgs(Target{Procedure: proc}, []string{string(Sample(proc.Args[0]))})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, wire []byte) {
		if printed, err := Args(proc, wire); err == nil {
			settles(t, proc, printed[0])
		}
	})
}

func FuzzJSON(f *testing.F) {
	all := targets(f, "testdata/kinds.x")[:20]
	for i, target := range all {
		f.Add(uint8(i), string(Sample(target.Procedure.Args[0])))
	}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		proc := all[int(which)%len(all)].Procedure
		wire, err := EncodeArgs(Target{Procedure: proc}, []string{text})
		if err != nil {
			return
		}
		printed, err := Args(proc, wire)
		if err != nil {
			t.Fatalf("%s gave %x: %v", text, wire, err)
		}
		settles(t, proc, printed[0])
	})
}
