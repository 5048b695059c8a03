package lua

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/cmd/internal/tshark"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
)

func TestAnyFileName(t *testing.T) {
	t.Parallel()
	r := tshark.Reader{Capture: writeCapture(t, payload{data: call(1, 1, 5)})}
	var fields []string
	for i, name := range slices.Concat(keywords, strings.Fields("tcp tcp_x ssl text data rpc frame table init kv kv_rpc x 1 _ws é -")) {
		text := fmt.Sprintf("struct summary { int once; }; program P { version V { void F%d(summary) = 1; } = 1; } = %d;", i, testProgram)
		r.Scripts = append(r.Scripts, dissectorOf(t, name+".x", text))
	}
	for name := range strings.FieldsSeq("all_x tcp_x tcp_x_x kv kv_rpc_x rpc_1") {
		fields = append(fields, name+".summary.once")
	}
	expectLines(t, r.Fields(t, `!_ws.expert && all_x.summary_ == "F0 Call once=5"`, fields...), "5|5|5|5|5|5")
}

func TestBorrowedProgramNumbers(t *testing.T) {
	t.Parallel()
	const port = 26400 // which no protocol claims
	var texts [2]strings.Builder
	var payloads []payload
	var want []string
	add := func(tcp bool, xid, program, version uint32) {
		question, answer := callTo(xid, program, version, 1, 64), reply(xid, 0)
		if tcp {
			question = slices.Concat(words(28), question[:28], wire.AppendRecord(nil, question[28:]))
			answer = wire.AppendRecord(nil, answer)
			payloads = append(payloads, payload{tcp: true, port: port, data: question[:34]})
			question = question[34:]
		}
		payloads = append(payloads, payload{tcp: tcp, port: port, data: question}, payload{tcp: tcp, port: port, back: true, data: answer})
		name := fmt.Sprintf("PEEK%d_%d", program, version)
		want = append(want, name+" Call argument=64", name+" Reply result=0")
	}
	// Wireshark's own heuristic would take the lead after this one.
	payloads = append(payloads, payload{port: port + 1, data: callTo(1, 0x20000001, 1, 0)})
	for i, program := range slices.Sorted(maps.Keys(builtIn)) {
		text := &texts[i%2]
		fmt.Fprintf(text, "program MINE%d {\n", program)
		for version := uint32(1); version <= 4; version++ {
			fmt.Fprintf(text, "version V%d_%d { int PEEK%[1]d_%[2]d(int) = 1; } = %[2]d;\n", program, version)
			add(false, uint32(len(payloads)), program, version)
			add(true, uint32(len(payloads)), program, version)
		}
		fmt.Fprintf(text, "} = %d;\n", program)
	}
	r := tshark.Reader{Capture: writeCapture(t, payloads...), Scripts: []string{
		dissectorOf(t, "one.x", texts[0].String()), dissectorOf(t, "two.x", texts[1].String()),
	}}
	for _, r.TwoPass = range []bool{false, true} {
		expectLines(t, r.Info(t, "one || two || "+tshark.Trouble), want...)
	}
	expectLines(t, r.Fields(t, tshark.Trouble, "frame.number", "_ws.expert.message"))
}

func TestForwardingProcedureOfOurOwn(t *testing.T) {
	t.Parallel()
	r := tshark.Reader{Capture: writeCapture(t, payload{port: 26400, data: callTo(1, 100000, 2, 5, 7, 0, 0, 0)})}
	for _, names := range [][2]string{{"MAPPER", "RELAY"}, {"PMAP_PROG", "PMAPPROC_CALLIT"}} {
		text := fmt.Sprintf("program %s { version V { void %s(int) = 5; } = 2; } = 100000;", names[0], names[1])
		r.Scripts = []string{dissectorOf(t, "callit.x", text)}
		expectLines(t, r.Info(t, "rpc"), names[1]+" Call argument=7")
	}
}

// The script sees every call before Wireshark's own dissectors do.
func TestLongOtherProgramsReadAsBefore(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	long := wire.AppendRecord(nil, callTo(1, 100003, 3, 3, 4, 0, 4, 'n'<<24|'a'<<16|'m'<<8|'e'))
	captures := []string{writeCapture(t,
		payload{tcp: true, port: 26400, data: long[:48]}, payload{tcp: true, port: 26400, data: long[48:]},
		payload{port: 26400, data: callTo(2, 100003, 3, 1, 64)}, // truly malformed
	)}
	captures = append(captures, testenv.Shared(t, "captures/zeek-mount-base.pcap"))
	scripts := []string{kindsScript(t), dissectorOf(t, "borrower.x", "program P { version V { void F(int) = 1; } = 1; } = 100012;")}
	for _, capture := range captures {
		plain := tshark.Reader{Capture: capture}
		fields := []string{"frame.number", "rpc.xid", "rpc.repframe", "nfs.name", "mount.path", "portmap.port", "_ws.expert.message"}
		want := plain.Fields(t, "frame", fields...)
		for _, script := range scripts {
			with := tshark.Reader{Capture: capture, Scripts: []string{script}}
			expectLines(t, with.Fields(t, "frame", fields...), want...)
		}
	}
}

func TestCommandsInTheManual(t *testing.T) {
	t.Parallel()
	root := testenv.Root(t)
	manual, err := os.ReadFile(filepath.Join(root, "docs", "wireshark.md"))
	testenv.Check(t, err)
	examples := regexp.MustCompile("(?s)\\$ tshark (.*?)\n(.*?)\n```").FindAllStringSubmatch(string(manual), -1)
	if len(examples) < 2 {
		t.Fatalf("found %d examples", len(examples))
	}
	paths := strings.NewReplacer("wireshark/", root+"/wireshark/", "testdata/", root+"/testdata/")
	for _, example := range examples {
		args := strings.Fields(example[1])
		for i := range args {
			args[i] = paths.Replace(args[i])
		}
		expectLines(t, tshark.Run(t, args...), strings.Split(example[2], "\n")...)
	}
}
