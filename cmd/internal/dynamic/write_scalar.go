package dynamic

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/xdr"
)

func (w *writer) scalar(t *idl.Type, v any) {
	switch t.Kind {
	case idl.Int, idl.Uint, idl.Bool, idl.Enum:
		w.word(t, v)
	case idl.Hyper:
		w.e.Int64(w.signed(v, 64))
	case idl.Uhyper:
		w.e.Uint64(w.unsigned(v, 64))
	case idl.Float:
		w.e.Float32(float32(w.float(v, 32)))
	case idl.Double:
		w.e.Float64(w.float(v, 64))
	case idl.Quadruple:
		if _, ok := v.(object); !ok {
			w.want(`the bits of a quadruple, as {"hex":"..."}`, v)
		}
		w.bytes(&idl.Type{Kind: idl.FixedOpaque, Len: idl.Value{N: int64(len(xdr.Quadruple{}))}}, v)
	default:
		w.bytes(t, v)
	}
}

// word writes a value of one of the types that a union may switch on, and returns it.
func (w *writer) word(t *idl.Type, v any) (n int64) {
	switch t.Kind {
	case idl.Int:
		n = w.signed(v, 32)
	case idl.Uint:
		n = int64(w.unsigned(v, 32))
	case idl.Enum:
		n = w.enum(t, v)
	case idl.Bool:
		if v == true {
			n = 1
		} else if v != false {
			w.want("true or false", v)
		}
	}
	w.e.Uint32(uint32(n))
	return n
}

// enum takes any number too, as generated code does: a newer peer may know more values.
func (w *writer) enum(t *idl.Type, v any) int64 {
	if _, ok := v.(json.Number); ok {
		return w.signed(v, 32)
	}
	var names []string
	for _, value := range t.Values {
		if v == value.Name {
			return value.Value.N
		}
		names = append(names, value.Name)
	}
	w.wantOneOf("one of "+brief(strings.Join(names, ", ")), v, names)
	return 0
}

// numeral returns the text of a number. A string may stand for one, because
// JSON has no hex and many of its tools round what passes 53 bits.
func numeral(v any) string {
	if n, ok := v.(json.Number); ok {
		return string(n)
	}
	text, _ := v.(string)
	return text
}

// digits splits off the base of a whole number. A leading zero does not mean octal.
func digits(v any) (text string, base int) {
	text = strings.ToLower(numeral(v))
	if strings.HasPrefix(strings.TrimPrefix(text, "-"), "0x") {
		return strings.Replace(text, "0x", "", 1), 16
	}
	return text, 10
}

// number is numeral, where a string may also be the name of a constant.
func (w *writer) number(v any) string {
	if n, ok := w.constants[numeral(v)]; ok {
		return n.String()
	}
	return numeral(v)
}

func (w *writer) wantNumber(what string, got any) {
	if w.e.Err() == nil { // only the first mistake is told, and the search is slow
		w.wantOneOf(what, got, slices.Sorted(maps.Keys(w.constants)))
	}
}

func (w *writer) signed(v any, bits int) int64 {
	text, base := digits(w.number(v))
	n, err := strconv.ParseInt(text, base, bits)
	if err != nil {
		least := int64(math.MinInt64) >> (64 - bits)
		w.wantNumber(fmt.Sprintf("a whole number from %d to %d", least, ^least), v)
	}
	return n
}

func (w *writer) unsigned(v any, bits int) uint64 {
	text, base := digits(w.number(v))
	n, err := strconv.ParseUint(text, base, bits)
	if err != nil {
		w.wantNumber(fmt.Sprintf("a whole number from 0 to %d", uint64(math.MaxUint64)>>(64-bits)), v)
	}
	return n
}

func (w *writer) float(v any, bits int) float64 {
	f, err := strconv.ParseFloat(w.number(v), bits)
	if err != nil {
		w.want(fmt.Sprintf(`a %d-bit floating-point number, "NaN", "Infinity" or "-Infinity"`, bits), v)
	}
	return f
}

func (w *writer) bytes(t *idl.Type, v any) {
	var b []byte
	o, _ := v.(object)
	if text, ok := v.(string); ok {
		b = []byte(text)
	} else if text, ok := o["hex"].(string); !ok || len(o) > 1 {
		w.want(`a string, or {"hex":"..."}`, v)
	} else if decoded, err := hex.DecodeString(text); err != nil {
		w.at(".hex", func() { w.want("pairs of hex digits", text) })
	} else {
		b = decoded
	}
	w.length(t, len(b), "bytes")
	w.e.FixedOpaque(b)
}
