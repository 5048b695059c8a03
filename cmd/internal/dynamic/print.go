package dynamic

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"unicode"
	"unicode/utf8"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/xdr"
)

// A printer turns XDR into JSON. Names from a spec are identifiers, and need no escapes.
type printer struct {
	d   *xdr.Decoder
	out []byte
}

func (p *printer) put(text ...string) {
	for _, s := range text {
		p.out = append(p.out, s...)
	}
}

func (p *printer) value(t *idl.Type) {
	t = t.Underlying()
	switch t.Kind {
	case idl.Void:
		p.put("null")
	case idl.Int, idl.Uint, idl.Bool, idl.Enum:
		p.word(t)
	case idl.Hyper:
		p.out = strconv.AppendInt(p.out, p.d.Int64(), 10)
	case idl.Uhyper:
		p.out = strconv.AppendUint(p.out, p.d.Uint64(), 10)
	case idl.Float:
		p.float(float64(p.d.Float32()), 32)
	case idl.Double:
		p.float(p.d.Float64(), 64)
	case idl.Quadruple:
		q := p.d.Quadruple()
		p.hex(q[:])
	case idl.String, idl.Opaque:
		p.bytes(p.d.Opaque(uint32(t.Len.N)))
	case idl.FixedOpaque:
		p.fixedOpaque(int(t.Len.N))
	case idl.Optional:
		p.optional(t.Elem)
	default:
		if p.d.Enter() {
			p.compound(t)
			p.d.Leave()
		}
	}
}

func (p *printer) compound(t *idl.Type) {
	switch t.Kind {
	case idl.Array:
		p.elements(t.Elem, p.d.Count(uint32(t.Len.N), t.Elem.MinSize(), 1))
	case idl.FixedArray:
		p.elements(t.Elem, int(t.Len.N))
	case idl.Struct:
		p.structure(t)
	case idl.Union:
		p.union(t)
	}
}

// word prints a value of one of the types that a union may switch on, and returns it.
func (p *printer) word(t *idl.Type) int64 {
	var n int64
	switch t.Kind {
	case idl.Bool:
		if p.d.Bool() {
			n = 1
		}
		p.out = strconv.AppendBool(p.out, n == 1)
		return n
	case idl.Uint:
		n = int64(p.d.Uint32())
	default:
		n = int64(p.d.Int32())
	}
	for _, v := range t.Values {
		if v.Value.N == n {
			p.put(`"`, v.Name, `"`)
			return n
		}
	}
	p.out = strconv.AppendInt(p.out, n, 10)
	return n
}

func (p *printer) float(f float64, bits int) {
	switch {
	case math.IsNaN(f):
		p.put(`"NaN"`)
	case math.IsInf(f, 1):
		p.put(`"Infinity"`)
	case math.IsInf(f, -1):
		p.put(`"-Infinity"`)
	default:
		p.out = strconv.AppendFloat(p.out, f, 'g', -1, bits)
	}
}

func (p *printer) fixedOpaque(size int) {
	if size > len(p.d.Rest()) {
		p.d.Fail(xdr.ErrShort)
		return
	}
	b := make([]byte, size)
	p.d.FixedOpaque(b)
	p.bytes(b)
}

func (p *printer) bytes(b []byte) {
	if !isText(b) {
		p.hex(b)
		return
	}
	p.put(`"`)
	for _, r := range string(b) {
		switch {
		case r < utf8.RuneSelf && escapes[r] != "":
			p.put(escapes[r])
		case r >= utf8.RuneSelf && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			p.out = fmt.Appendf(p.out, `\u%04x`, r) // these would rearrange a terminal's line
		default:
			p.out = utf8.AppendRune(p.out, r)
		}
	}
	p.put(`"`)
}

var escapes = [utf8.RuneSelf]string{'"': `\"`, '\\': `\\`, '\n': `\n`, '\r': `\r`, '\t': `\t`}

func isText(b []byte) bool {
	return utf8.Valid(b) && !bytes.ContainsFunc(b, func(r rune) bool {
		return unicode.IsControl(r) && r != '\n' && r != '\r' && r != '\t'
	})
}

func (p *printer) hex(b []byte) {
	p.put(`{"hex":"`)
	p.out = hex.AppendEncode(p.out, b)
	p.put(`"}`)
}

func (p *printer) optional(elem *idl.Type) {
	switch {
	case !p.d.Bool():
		p.put("null")
	case elem.Underlying().Kind == idl.Optional:
		p.elements(elem, 1) // or null would not say which of the two is absent
	default:
		p.value(elem)
	}
}

func (p *printer) elements(elem *idl.Type, n int) {
	p.put("[")
	for i := 0; i < n && p.d.Err() == nil; i++ {
		if i > 0 {
			p.put(",")
		}
		p.value(elem)
	}
	p.put("]")
}

// structure goes round once for each node of a list, and once for any other struct.
func (p *printer) structure(t *idl.Type) {
	link, open := t.Link(), 0
	for more := true; more; open++ {
		more = false
		p.put("{")
		for i, f := range t.Fields {
			if i > 0 {
				p.put(",")
			}
			p.put(`"`, f.Name, `":`)
			if f != link {
				p.value(f.Type)
				continue
			}
			more = p.d.Bool()
			if !more {
				p.put("null")
			}
		}
	}
	p.out = append(p.out, bytes.Repeat([]byte("}"), open)...)
}

func (p *printer) union(t *idl.Type) {
	p.put(`{"`, t.Discriminant.Name, `":`)
	discriminant := p.word(t.Discriminant.Type.Underlying())
	if arm := t.Arm(discriminant); arm == nil {
		p.d.Fail(xdr.UnknownArm(t.Name, discriminant))
	} else if arm.Field != nil {
		p.put(`,"`, arm.Field.Name, `":`)
		p.value(arm.Field.Type)
	}
	p.put("}")
}
