package lua

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/tshark"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
)

// dissector returns the path of a dissector for files.
func dissector(t *testing.T, options idl.Options, files ...string) string {
	t.Helper()
	spec, err := idl.Load(files, options)
	if err != nil {
		t.Fatal(err)
	}
	code, err := Generate(spec, []uint16{testPort})
	if err != nil {
		t.Fatal(err)
	}
	// tshark does not load two scripts of one name.
	path := filepath.Join(t.TempDir(), filepath.Base(files[0])+".lua")
	if err := os.WriteFile(path, code, 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

// dissectorOf is like dissector, for a file with this name and text.
func dissectorOf(t *testing.T, name, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), name)
	testenv.Check(t, os.WriteFile(file, []byte(text), 0o666))
	return dissector(t, idl.Options{}, file)
}

func readKinds(t *testing.T, payloads ...payload) tshark.Reader {
	t.Parallel()
	return tshark.Reader{Capture: writeCapture(t, payloads...), Scripts: []string{kindsScript(t)}}
}

func kindsScript(t *testing.T) string { return dissector(t, idl.Options{}, "testdata/kinds.x") }

func expectLines(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestEveryKindOfType(t *testing.T) {
	const minus = 0xffffffff
	r := readKinds(t,
		payload{data: call(1, 1, minus, minus, minus, minus-1, minus, minus, 0x3fc00000, 0x40040000, 0, 1, 2, 3, 4, 1, minus,
			0x01020300, 0, 5, 0xc3a9221b, '\n'<<24)},
		payload{back: true, data: reply(1, minus, 7, 8)},
		payload{data: call(2, 4, 2, 2, 2, 0xc3a90000, 0)},
		payload{back: true, data: reply(2, 2, 2, 4, 0x1b5b324a, 1, 0xff000000)},
		payload{data: call(3, 2, 9, 3, '%'<<24|'s'<<16|'"'<<8)},
		payload{back: true, data: words(3, 1, 0, 0, 0, wire.GarbageArgs)},
		payload{data: call(4, 0)},
		payload{back: true, data: reply(4)},
	)
	var members []string
	for member := range strings.FieldsSeq("i u h uh f d q end sign fixed") {
		members = append(members, "kinds.scalars."+member)
	}
	got := r.Fields(t, `kinds.sign == -1 && kinds.word contains "é" && kinds.procedure_ && kinds.procedure == "SCALARS"`, members...)
	for i := range got {
		got[i] = strings.Replace(got[i], "True", "1", 1) // as Wireshark 4.4 prints it
	}
	expectLines(t, got, "-1|4294967295|-2|18446744073709551615|1.5|2.5|00000001000000020000000300000004|1|-1|010203")
	expectLines(t, r.Fields(t, `frame.number > 1 && !_ws.expert`, "kinds.choice.pair", "kinds.list.argument1"), "7,8|", "|", "|", "|9", "|", "|", "|")
	expectLines(t, r.Info(t, `frame.number > 1`),
		"SCALARS Reply which=4294967295 pair=7 pair=8",
		`CHOOSE Call which=2 words="é" words=""`,
		"CHOOSE Reply which=2 words=1b5b324a words=ff",
		`LIST Call argument1=9 argument2="%s\""`,
		"LIST Reply GARBAGE_ARGS",
		"NOTHING Call",
		"NOTHING Reply",
	)
}

func TestRecordsAcrossFrames(t *testing.T) {
	record := func(message []byte) []byte { return wire.AppendRecord(nil, message) }
	list := func(xid uint32) []byte { return call(xid, 2, xid, 0) }
	fragmented := slices.Concat(words(44), list(4)[:44], record(list(4)[44:]))
	stream := slices.Concat(record(list(1)), record(list(2)), record(list(3)), fragmented, record(list(5)))
	r := readKinds(t,
		payload{tcp: true, data: stream[:140]},
		payload{tcp: true, data: stream[140:150]},
		payload{tcp: true, data: stream[150:]},
		payload{tcp: true, back: true, data: slices.Concat(record(reply(5, 50, 0)), record(reply(4, 40)), record(reply(1, 10, 1, 11, 0)))},
	)
	for _, r.TwoPass = range []bool{false, true} {
		expectLines(t, r.Fields(t, "kinds", "frame.number", "kinds.list.argument1", "kinds.node.n", "_ws.expert.message"),
			"1|1,2||", "3|3,4,5||", "4||50,40,10,11|The message ends too soon")
	}
}

func TestLongListsAndBadMessages(t *testing.T) {
	const nodes = 7000
	var list []uint32
	for n := range uint32(nodes) {
		list = append(list, n, 1)
	}
	list[len(list)-1] = 0
	r := readKinds(t,
		payload{data: call(1, 2, 0, 0)},
		payload{back: true, data: reply(1, list...)},
		payload{data: call(2, 3, slices.Repeat([]uint32{1}, 5000)...)},
		payload{data: call(3, 4, 3)},
		payload{data: call(4, 4, 2, 0xffffffff)},
		payload{data: call(5, 2, 0, 0xfffffff0)},
	)
	expectLines(t, r.Fields(t, fmt.Sprint("_ws.expert || count(kinds.node.n) == ", nodes), "frame.number", "_ws.expert.message"),
		"2|",
		"3|The message has too many values, or nests too deeply, to show them all",
		"4|No arm of the union has this which",
		"5|A length of 4294967295 is over its bound of 2",
		"6|The message ends too soon",
	)
}

func TestLargeSpec(t *testing.T) {
	t.Parallel()
	var text strings.Builder
	for i := range 3000 {
		fmt.Fprintf(&text, "struct s%d { int a; hyper b; };\n", i)
	}
	text.WriteString("program P { version V { void F(s2999) = 1; } = 1; } = 0xf0000001;")
	r := tshark.Reader{Capture: writeCapture(t, payload{data: call(1, 1, 5, 0, 6)}), Scripts: []string{dissectorOf(t, "9 Large]].x", text.String())}}
	expectLines(t, r.Fields(t, "rpc", "rpc_9_large_.s2999.b"), "6")
}

// All of them load side by side, and two agree with Wireshark's own dissectors.
func TestDebianSpecs(t *testing.T) {
	t.Parallel()
	r := tshark.Reader{Capture: testenv.Shared(t, "captures/suricata-nfsv2-udp.pcap")}
	for name := range strings.FieldsSeq("bootparam_prot key_prot klm_prot mount nfs_prot nis nlm_prot rex rquota rstat rusers sm_inter spray yp yppasswd") {
		options := idl.Options{Defines: []string{"MAXNETNAMELEN=255"}}
		r.Scripts = append(r.Scripts, dissector(t, options, testenv.File(t, "/usr/include/rpcsvc/"+name+".x")))
	}
	lines := r.Fields(t, "nfs || mount || _ws.expert", "nfs.name", "nfs.readdir.entry.name", "mount.path", "nfs_prot.filename", "mount_x.dirpath", "_ws.expert.message")
	named := 0
	for _, line := range lines {
		f := strings.Split(line, "|")
		if f[0]+f[1] != f[3] || f[2] != f[4] || f[5] != "" {
			t.Errorf("the dissectors disagree: %s", line)
		}
		if f[3]+f[4] != "" {
			named++
		}
	}
	if named < 30 {
		t.Errorf("only %d of %d messages have names in them", named, len(lines))
	}
}

func TestTables(t *testing.T) {
	const program = "program NFS_PROGRAM { version V { void %s(void) = 1; } = 3; } = 100003;"
	for text, want := range map[string]string{
		fmt.Sprintf(program, "NFSPROC3_GETATTR"):                         "local borrowed = {}",
		fmt.Sprintf(program, "DEBIT"):                                    "local borrowed = {100003}",
		fmt.Sprintf(program, "F") + "enum e { FIRST = 1, ALIAS = 1 };":   "[1] = \"FIRST\",\n}",
		fmt.Sprintf(program, "F") + "typedef int kv_id; typedef int id;": `name = "id", field = "id",`,
		fmt.Sprintf(program, "F") + "typedef int kv_;":                   `name = "kv_", field = "kv_",`,
		fmt.Sprintf(program, "F") + "typedef string s<>;":                `{kind = "string"}`,
		fmt.Sprintf(program, "F") + "typedef string s<4>;":               `{kind = "string", max = 4}`,
	} {
		spec, err := idl.Parse("kv.x", []byte(text), idl.Options{})
		testenv.Check(t, err)
		if code, err := Generate(spec, nil); err != nil || !strings.Contains(string(code), want) {
			t.Errorf("%s: no %q (%v)", text, want, err)
		}
	}
}

func TestNoProgram(t *testing.T) {
	spec, _ := idl.Parse("types.x", []byte("typedef int n;"), idl.Options{})
	if _, err := Generate(spec, nil); err == nil {
		t.Error("made a dissector for no program")
	}
}
