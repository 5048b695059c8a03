package xdr_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/hapax-rpc/hapax/xdr"
)

func TestSettingDataAsideChangesNoByte(t *testing.T) {
	first, second := bytes.Repeat([]byte{1}, 20001), bytes.Repeat([]byte{2}, 30002)
	encode := func(e *xdr.Encoder) {
		e.Uint32(7)
		e.Opaque(first, xdr.Unbounded)
		e.Opaque(second[1:], xdr.Unbounded)
		e.Uint32(8)
	}
	var plain xdr.Encoder
	encode(&plain)

	for _, borrowed := range [][]byte{nil, second} {
		var e xdr.Encoder
		e.SetAside(borrowed, func(n int) []byte { return make([]byte, 0, n) })
		encode(&e)
		head, aside, tail := e.Parts()
		if borrowed == nil && (!bytes.Equal(aside, first) || &aside[0] == &first[0]) || borrowed != nil && &aside[0] != &second[1] {
			t.Errorf("set aside %d bytes, in the wrong memory", len(aside))
		}
		if !bytes.Equal(slices.Concat(head, aside, tail), plain.Bytes()) || e.Len() != plain.Len() || !bytes.Equal(e.Bytes(), plain.Bytes()) {
			t.Error("the encoding differs")
		}
	}
}
