package lua

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/hapax-rpc/hapax/cmd/internal/tshark"
	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/xdr"
)

// kinds.x has LIST(int, string) = 2, whose result is a list.

func enveloped(xid uint32, seq uint64, program uint32, args ...uint32) []byte {
	inner := envelope.OnceCallArgs{Session: envelope.OnceSessionID{0xab}, Seq: seq, Prog: program, Vers: 1, Proc: 2, Args: words(args...)}
	message, _ := xdr.Append(callTo(xid, envelope.ONCE_PROG, envelope.ONCE_V1, envelope.ONCE_CALL), &inner)
	return message
}

func answer(xid uint32, a envelope.OnceOutcome) []byte {
	message, _ := xdr.Append(reply(xid), &envelope.OnceCallReply{Outcome: a})
	return message
}

func TestEnvelopesAndForwardedCalls(t *testing.T) {
	const portmapper = 100000
	r := readKinds(t,
		payload{data: enveloped(1, 7, testProgram, 9, 0)},
		payload{data: enveloped(2, 7, testProgram, 9, 0)},
		payload{back: true, data: answer(2, envelope.OnceOutcome{Results: words(5, 0)})},
		payload{back: true, data: answer(1, envelope.OnceOutcome{Status: envelope.ONCE_STALE})},
		payload{data: enveloped(3, 8, testProgram, 9)},
		payload{back: true, data: answer(3, envelope.OnceOutcome{Status: envelope.ONCE_FAILED, Failure: envelope.OnceError{Stat: 4}})},
		payload{data: enveloped(4, 9, testProgram+1, 9, 0)},
		payload{port: 111, data: callTo(5, portmapper, 2, 5, testProgram, 1, 2, 8, 3, 0)},
		payload{port: 111, back: true, data: reply(5, 7411, 8, 4, 0)},
		payload{port: 26400, data: callTo(6, portmapper, 4, 10, testProgram, 1, 2, 8, 6, 0)},
		payload{port: 26400, back: true, data: reply(6, 1, 'x'<<24, 8, 7, 0)},
	)
	for _, r.TwoPass = range []bool{false, true} {
		expectLines(t, r.Info(t, "kinds"),
			`LIST Call argument1=9 argument2="" (once seq=7)`,
			`LIST Call argument1=9 argument2="" (once seq=7, retry of frame 1)`,
			"LIST Reply n=5",
			"LIST Reply ONCE_STALE",
			"LIST Call argument1=9 (once seq=8) [The message ends too soon]",
			"LIST Reply ONCE_FAILED GARBAGE_ARGS",
			`LIST Call argument1=3 argument2="" (forwarded by CALLIT)`,
			"LIST Reply n=4 (forwarded by CALLIT)",
			`LIST Call argument1=6 argument2="" (forwarded by INDIRECT)`,
			"LIST Reply n=7 (forwarded by INDIRECT)",
		)
	}
	expectLines(t, r.Fields(t, `kinds.once.retry_of == 1 || kinds.once.status == "ONCE_STALE" || _ws.malformed`, "frame.number", "kinds.once.seq"), "2|7", "4|")
}

func TestForwardedCallsOverTCP(t *testing.T) {
	const portmapper = 100000
	indirect := wire.AppendRecord(nil, callTo(6, portmapper, 4, 10, testProgram, 1, 2, 8, 6, 0))
	r := readKinds(t,
		payload{tcp: true, port: 111, data: wire.AppendRecord(nil, callTo(5, portmapper, 2, 5, testProgram, 1, 2, 8, 3, 0))},
		payload{tcp: true, port: 111, back: true, data: wire.AppendRecord(nil, reply(5, 7411, 8, 4, 0))},
		payload{tcp: true, port: 111, data: indirect[:50]},
		payload{tcp: true, port: 111, data: indirect[50:]},
		payload{tcp: true, port: 111, back: true, data: wire.AppendRecord(nil, reply(6, 1, 'x'<<24, 8, 7, 0))},
	)
	for _, r.TwoPass = range []bool{false, true} {
		expectLines(t, r.Fields(t, "kinds || "+tshark.Trouble, "kinds.summary", "_ws.expert.message"),
			`LIST Call argument1=3 argument2="" (forwarded by CALLIT)|`,
			"LIST Reply n=4 (forwarded by CALLIT)|",
			`LIST Call argument1=6 argument2="" (forwarded by INDIRECT)|`,
			"LIST Reply n=7 (forwarded by INDIRECT)|",
		)
	}
}

func TestRPCSECGSS(t *testing.T) {
	t.Parallel()
	gss := func(xid, procedure, control, service uint32, body ...uint32) []byte {
		return slices.Concat(words(xid, 0, 2, testProgram, 1, procedure, 6, 20, 1, control, 1, service, 0, 0, 0), words(body...))
	}
	r := tshark.Reader{Scripts: []string{kindsScript(t)}, Capture: writeCapture(t,
		payload{data: gss(1, 0, 1, 2, 0)},
		payload{back: true, data: reply(1, 0, 0, 0, 128, 0)},
		payload{data: gss(2, 2, 0, 2, 12, 1, 9, 0, 0)},
		payload{port: 26400, data: call(2, 2, 8, 0)}, // the same XID, with no wrapping
		payload{back: true, data: reply(2, 12, 1, 5, 0, 0)},
		payload{port: 26400, back: true, data: reply(2, 6, 0)},
		payload{data: gss(3, 2, 0, 3, 4, 0xdeadbeef)},
	)}
	expectLines(t, r.Fields(t, "kinds", "kinds.summary"),
		"NOTHING Call RPCSEC_GSS_INIT", "NOTHING Reply RPCSEC_GSS_INIT",
		`LIST Call argument1=9 argument2=""`, `LIST Call argument1=8 argument2=""`, "LIST Reply n=5", "LIST Reply n=6",
		"LIST Call encrypted")

	captured := tshark.Reader{
		Capture: filepath.Join("..", "trace", "testdata", "kerberos.pcapng"),
		Scripts: []string{filepath.Join(testenv.Root(t), "wireshark", "kv.lua")},
	}
	expectLines(t, captured.Info(t, "frame.number in {5, 6, 13, 14} || "+tshark.Trouble),
		`[executed] KV_APPEND Call key="log" value="x"`, `KV_APPEND Reply KV_OK revision=2 value="x"`,
		"[executed] KV_APPEND Call encrypted", "KV_APPEND Reply encrypted")
}
