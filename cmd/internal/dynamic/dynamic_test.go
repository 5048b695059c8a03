package dynamic

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math/big"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/xdr"
)

func targets(t testing.TB, file string) []Target {
	t.Helper()
	spec, err := idl.Load([]string{file}, idl.Options{})
	if err != nil {
		t.Fatal(err)
	}
	all, err := Targets(spec)
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func procedure(t testing.TB, name string) *idl.Procedure {
	t.Helper()
	target, err := Find(targets(t, "testdata/kinds.x"), name)
	if err != nil {
		t.Fatal(err)
	}
	return target.Procedure
}

func unhex(text string) []byte {
	b, _ := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	return b
}

func TestForms(t *testing.T) {
	for _, c := range []struct{ proc, wire, printed, also string }{
		{"INT", "80000000", `-2147483648`, `"-0x80000000"`},
		{"UINT", "0000000a", `10`, `"010"`},
		{"HYPER", "80000000 00000001", `-9223372036854775807`, `"-9223372036854775807"`},
		{"UHYPER", "ffffffff ffffffff", `18446744073709551615`, `"0XFFFFFFFFFFFFFFFF"`},
		{"FLOAT", "3dcccccd", `0.1`, `1e-1`},
		{"FLOAT", "80000000", `-0`, `-0.0`},
		{"FLOAT", "7fc00000", `"NaN"`, ``},
		{"DOUBLE", "fff00000 00000000", `"-Infinity"`, ``},
		{"QUADRUPLE", "41414141 41414141 41414141 41414141", `{"hex":"41414141414141414141414141414141"}`, ``},
		{"BOOL", "00000001", `true`, "\ufeff true\r\n"},
		{"COLOR", "00000001", `"RED"`, `"CRIMSON"`},
		{"COLOR", "fffffffb", `"DARK"`, `-5`},
		{"COLOR", "00000063", `99`, ``},
		{"NAME", "00000001 ff000000", `{"hex":"ff"}`, `{"hex":"FF"}`},
		{"BLOB", "00000000", `""`, `{"hex":""}`},
		{"BLOB", "00000006 c3a90a22 5c3c0000", `"é\n\"\\<"`, ``},
		{"BLOB", "00000002 1b630000", `{"hex":"1b63"}`, `"\u001bc"`},
		{"BLOB", "00000002 c29b0000", `{"hex":"c29b"}`, ``},
		{"BLOB", "00000003 e280ae00", `"\u202e"`, ``},
		{"BLOB", "0000000a 7b226865 78223a30 307d0000", `"{\"hex\":00}"`, ``},
		{"TAG", "61626300", `"abc"`, ``},
		{"PAIR", "00000001 00000002", `[1,2]`, ``},
		{"FEW", "00000000", `[]`, ``},
		{"MAYBE", "00000000", `null`, ``},
		{"MAYBE", "00000001 00000000", `[null]`, ``},
		{"MAYBE", "00000001 00000001 00000007", `[7]`, ``},
		{"NODE", "00000001 00000001 00000002 00000000", `{"n":1,"next":{"n":2,"next":null}}`, `{"next":{"n":2},"n":1}`},
		{"PAINT", "00000001 00000001 78000000", `{"color":"RED","red":"x"}`, `{"red":"x","color":1}`},
		{"PAINT", "00000002", `{"color":"GREEN"}`, ``},
		{"WIDE", "ffffffff 00000000 00000001", `{"which":4294967295,"last":1}`, ``},
		{"WIDE", "00000003 00000000", `{"which":3,"other":""}`, ``},
	} {
		proc := procedure(t, c.proc)
		if got, err := Args(proc, unhex(c.wire)); err != nil || string(got[0]) != c.printed {
			t.Errorf("%s %s: printed %s, %v; want %s", c.proc, c.wire, got, err, c.printed)
		}
		for _, text := range []string{c.printed, c.also} {
			if got, err := EncodeArgs(Target{Procedure: proc}, []string{text}); text != "" && (err != nil || !bytes.Equal(got, unhex(c.wire))) {
				t.Errorf("%s %s: encoded %x, %v; want %s", c.proc, text, got, err, c.wire)
			}
		}
	}
}

func TestWrongArgumentsAreNamed(t *testing.T) {
	for _, c := range []struct{ proc, args, want string }{
		{"INT", `2147483648`, "argument: want a whole number from -2147483648 to 2147483647, not 2147483648"},
		{"UHYPER", `-1`, "argument: want a whole number from 0 to 18446744073709551615, not -1"},
		{"HYPER", `1.5`, "argument: want a whole number"},
		{"FLOAT", `1e39`, "argument: want a 32-bit"},
		{"BOOL", `{}`, "argument: want true or false, not an object"},
		{"COLOR", `"BLUE"`, `argument: want one of RED, GREEN, CRIMSON, DARK, not "BLUE"`},
		{"NAME", `"123456789"`, "argument: want at most 8 bytes, not 9"},
		{"NAME", `k`, `argument: not JSON (invalid character 'k' looking for beginning of value); it should look like '""'`},
		{"NAME", "\"\xff\"", "argument: not UTF-8"},
		{"NAME", `"a" "b"`, "argument: not JSON (there is more"},
		{"NAME", `"a"|"b"`, `NAME takes 1 argument, such as '""', and got 2`},
		{"BLOB", `{"hex":"abc"}`, "argument.hex: want pairs of hex digits"},
		{"BLOB", `{"hex":"","x":1}`, "argument: want a string, or"},
		{"TAG", `"ab"`, "argument: want exactly 3 bytes, not 2"},
		{"FEW", `[1,2,3]`, "argument: want at most 2 elements, not 3"},
		{"PAIR", `[1,null]`, "argument[1]: want a whole number"},
		{"PAIR", "[1,\r\n 2,\r\n]", "argument: line 3: not JSON"},
		{"PAIR", `[1,`, "argument: not JSON (it ends too soon)"},
		{"NODE", `{"n":1,"next":{"n":2,"next":{}}}`, "argument.next.next.n: missing"},
		{"NODE", `{"n":1,"nxet":null}`, "argument.nxet: no such field; node has n, next"},
		{"NODE", `{"n":1,"n":2}`, `argument: the key "n" comes twice`},
		{"NODE", strings.Repeat(`{"n":1,"next":`, 99) + "7" + strings.Repeat("}", 99), "argument.next.next.next.next.next.next.next.(84 more).next"},
		{"TREE", `{"left":{"n":1},"right":{"n":true},"n":1}`, "argument.right.n: want"},
		{"PAINT", `{"color":"DARK"}`, `argument.color: paint has no arm for "DARK"`},
		{"PAINT", `{"color":"GREEN","red":""}`, `argument.red: no such field; paint with color "GREEN" has color`},
		{"PAINT", `{"red":""}`, "argument.color: missing"},
		{"TWO_ARGS", `1|{"color":"RED"}`, "argument 2.red: missing"},
	} {
		_, err := EncodeArgs(Target{Procedure: procedure(t, c.proc)}, strings.Split(c.args, "|"))
		if err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%s %.40s: got %v, want %s", c.proc, c.args, err, c.want)
		}
	}
}

func TestWrongBytesAreRefused(t *testing.T) {
	for _, c := range []struct {
		proc, wire string
		want       error
	}{
		{"BLOB", "7fffffff", xdr.ErrShort},
		{"TAG", "6162", xdr.ErrShort},
		{"NAME", "00000009 00000000 00000000 00000000", xdr.ErrBound},
		{"FEW", "00000003 00000000 00000000 00000000", xdr.ErrBound},
		{"BOOL", "00000002", xdr.ErrValue},
		{"PAINT", "00000009", xdr.ErrValue},
		{"TREE", strings.Repeat("00000001", 1e5), xdr.ErrDepth},
	} {
		if _, err := Args(procedure(t, c.proc), unhex(c.wire)); !errors.Is(err, c.want) {
			t.Errorf("%s %.40s: got %v, want %v", c.proc, c.wire, err, c.want)
		}
	}
}

func TestListsAreLongButTreesAreNotDeep(t *testing.T) {
	node := procedure(t, "NODE")
	wire := unhex(strings.Repeat("00000007 00000001", 50_000) + "00000007 00000000")
	printed, err := Args(node, wire)
	if err != nil {
		t.Fatal(err)
	}
	if again, err := EncodeArgs(Target{Procedure: node}, []string{string(printed[0])}); err != nil || !bytes.Equal(again, wire) {
		t.Errorf("the list came back as %d bytes of %d: %v", len(again), len(wire), err)
	}
	deep := strings.Repeat(`{"n":1,"left":`, 5000) + "null" + strings.Repeat("}", 5000)
	if _, err := EncodeArgs(Target{Procedure: procedure(t, "TREE")}, []string{deep}); !errors.Is(err, xdr.ErrDepth) {
		t.Errorf("a deep tree: %v", err)
	}
}

func TestFind(t *testing.T) {
	all := targets(t, "testdata/kinds.x")
	for name, want := range map[string]string{
		"AGAIN":           "FIRST.TWO.AGAIN",
		"one.again":       "FIRST.ONE.AGAIN",
		"1.0x16":          "FIRST.ONE.AGAIN",
		"SECOND.1.SHARED": "SECOND.OTHER.SHARED",
		"SHARED":          "could be SECOND.OTHER.SHARED or FIRST.ONE.SHARED",
		"TWO.INT":         "no procedure",
		"":                "no procedure",
		"1.1.1.1":         "no procedure",
	} {
		target, err := Find(all, name)
		if err == nil && target.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, %v; want %s", name, target, err, want)
		}
	}
}

func TestEachListedNameFindsItsTarget(t *testing.T) {
	all := targets(t, "testdata/kinds.x")
	for i, name := range Names(all) {
		if got, err := Find(all, name); err != nil || got != all[i] {
			t.Errorf("%s: got %v, %v; want %v", name, got, err, all[i])
		}
	}
}

func TestAConstantStandsForItsNumber(t *testing.T) {
	target, err := Find(targets(t, "../../../kvprog/kv.x"), "KV_SESSION_OPEN")
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"KV_MAX_SLOTS": "00000100", "KV_NOENT": "00000001", "KV_PROG": "20004b56", "KV_V3": "00000003"} {
		if got, err := EncodeArgs(target, []string{`"` + name + `"`}); err != nil || !bytes.Equal(got, unhex(want)) {
			t.Errorf("%s: encoded %x, %v; want %s", name, got, err, want)
		}
	}
}

func TestLeftover(t *testing.T) {
	target, err := Find(targets(t, "../../../kvprog/kv.x"), "KV_GET")
	if err != nil {
		t.Fatal(err)
	}
	if n := Leftover(target.Procedure, unhex("00000001 00000007")); n != 4 {
		t.Errorf("%d bytes follow KV_NOENT, want 4", n)
	}
}

func TestSuggestionsCostLittle(t *testing.T) {
	if got := suggest("", []string{"name_"}); got != "" {
		t.Errorf("for no text: %q", got)
	}
	long := strings.Repeat("x", 1000)
	if rows := testing.AllocsPerRun(1, func() { suggest(long, []string{"short"}) }); rows > 10 {
		t.Errorf("a long text took %v allocations", rows)
	}
	w := writer{constants: map[string]*big.Int{"A": big.NewInt(1)}}
	w.wantNumber("a number", "B")
	if n := testing.AllocsPerRun(1, func() { w.wantNumber("a number", "B") }); n > 0 {
		t.Errorf("a second mistake took %v allocations", n)
	}
}

func TestASlipGetsTheNearestName(t *testing.T) {
	all := targets(t, "../../../kvprog/kv.x")
	for _, c := range []struct{ proc, arg, want string }{
		{"KV_GOT", "", "KV_GET"},
		{"KV_APEPND", "", "KV_APPEND"},
		{"append", "", "KV_APPEND"},
		{"KV_V1.KV_PUTT", "", "KV_V1.KV_PUT"},
		{"FROBNICATE", "", ""},
		{"KV_SESSION_OPEN", `"KV_MAX_SLOT"`, "KV_MAX_SLOTS"},
		{"KV_SESSION_OPEN", `"plenty"`, ""},
		{"KV_PUT", `{"key":"k","vaule":""}`, "value"},
		{"KV_CLERK_WRITE", `{"clerk":{"id":1,"seq":1,"ack":0},"write":{"op":"kv_op_none"}}`, "KV_OP_NONE"},
	} {
		target, err := Find(all, c.proc)
		if err == nil {
			_, err = EncodeArgs(target, []string{c.arg})
		}
		if _, got, _ := strings.Cut(err.Error(), "did you mean "); strings.TrimSuffix(got, "?") != c.want {
			t.Errorf("%s %s: %v; want the suggestion %q", c.proc, c.arg, err, c.want)
		}
	}
}
