// Package dynamic converts between XDR and JSON by the types of a .x file, with
// no generated code. docs/call.md describes the JSON.
//
// What it writes is one line that is safe to print on a terminal, and it
// accepts whatever it writes. A linked list nests once for each node, which
// can be deeper than encoding/json allows.
package dynamic

import (
	"encoding/json"
	"fmt"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/xdr"
)

// Decode reads a value of type t from d. The result means nothing if d has failed.
func Decode(d *xdr.Decoder, t *idl.Type) json.RawMessage {
	p := printer{d: d}
	p.value(t)
	return p.out
}

// Args decodes the arguments of a call to proc.
func Args(proc *idl.Procedure, b []byte) ([]json.RawMessage, error) {
	return decodeAll(proc.Args, b)
}

// Result decodes the result of a call to proc. Void is null.
func Result(proc *idl.Procedure, b []byte) (json.RawMessage, error) {
	values, err := decodeAll([]*idl.Type{proc.Result}, b)
	if err != nil {
		return nil, err
	}
	return values[0], nil
}

func decodeAll(types []*idl.Type, b []byte) ([]json.RawMessage, error) {
	var d xdr.Decoder
	d.Reset(b)
	d.Borrow()
	values := make([]json.RawMessage, len(types))
	for i, t := range types {
		values[i] = Decode(&d, t)
	}
	if d.Err() != nil {
		return nil, d.Err()
	}
	return values, nil
}

// Leftover returns how many bytes of b follow the result of a call to proc.
func Leftover(proc *idl.Procedure, b []byte) int {
	var d xdr.Decoder
	d.Reset(b)
	d.Borrow()
	Decode(&d, proc.Result)
	return len(d.Rest())
}

// EncodeArgs encodes the arguments of a call to target, one JSON text for each.
// An error names the wrong value by its path.
func EncodeArgs(target Target, texts []string) ([]byte, error) {
	proc := target.Procedure
	if len(texts) != len(proc.Args) {
		return nil, fmt.Errorf("%s takes %s, and got %d", proc.Name, describeArgs(proc), len(texts))
	}
	w := writer{constants: constants(target.Spec)}
	for i, t := range proc.Args {
		w.path = []string{"argument"}
		if len(texts) > 1 {
			w.path[0] = fmt.Sprintf("argument %d", i+1)
		}
		tree, err := parseJSON(texts[i])
		if err != nil {
			return nil, fmt.Errorf("%s: %w; it should look like %s", w.path[0], err, Quote(brief(string(Sample(t)))))
		}
		w.value(t, tree)
	}
	return w.e.Bytes(), w.e.Err()
}

func describeArgs(proc *idl.Procedure) string {
	switch len(proc.Args) {
	case 0:
		return "no argument"
	case 1:
		return "1 argument, such as " + Quote(brief(string(Sample(proc.Args[0]))))
	}
	return fmt.Sprintf("%d arguments", len(proc.Args))
}

// Quote returns a [Sample] as a shell takes it. Samples hold no single quotes.
func Quote(sample string) string { return "'" + sample + "'" }

// brief cuts text down to what fits a message.
func brief(text string) string {
	const most = 200
	if len(text) > most {
		return fmt.Sprintf("%.*s...", most, text)
	}
	return text
}
