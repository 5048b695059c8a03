package oncrpc_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

type vector struct {
	name        string
	call, reply []byte
}

func vectors(t testing.TB) (all []vector) {
	text, err := os.ReadFile("../testdata/wire/statuses.txt")
	must(t, err)
	for line := range strings.Lines(string(text)) {
		if name, ok := strings.CutPrefix(line, "== "); ok {
			all = append(all, vector{name: strings.TrimSpace(name)})
			continue
		}
		line, _, _ = strings.Cut(line, "#")
		for _, field := range strings.Fields(strings.TrimLeft(line, "<>")) {
			digits, times, _ := strings.Cut(field, "*")
			b, err := hex.DecodeString(digits)
			must(t, err)
			n, _ := strconv.Atoi(times)
			to := &all[len(all)-1].call
			if line[0] == '<' {
				to = &all[len(all)-1].reply
			}
			*to = append(*to, bytes.Repeat(b, max(n, 1))...)
		}
	}
	return all
}

func TestServerWritesTheRFCsBytes(t *testing.T) {
	each(t, networks, func(t *testing.T, network string, s *oncrpc.Server) {
		p := start(t, s).dial(network)
		for _, v := range vectors(t) {
			p.send(v.call)
			if v.reply == nil {
				p.ping()
			} else if got := p.receive(); !bytes.Equal(got, v.reply) {
				t.Errorf("%s:\n got %x\nwant %x", v.name, got, v.reply)
			}
		}
	})
}

func TestClientReadsTheRFCsBytes(t *testing.T) {
	for _, v := range vectors(t) {
		if v.reply == nil {
			continue
		}
		c, accept := impostor(t, oncrpc.Dialer{})
		done := inBackground(func() error { return c.Call(bounded(t), proc(0), nil, nil) })
		server := accept()
		server.send(slices.Concat(server.receive()[:4], v.reply[4:]))

		got := "SUCCESS"
		if refusal, ok := errors.AsType[*oncrpc.Error](<-done); ok {
			got = refusal.Status.String()
			if refusal.Status == oncrpc.AuthError {
				got = refusal.Auth.String()
			}
			if strings.Contains(got, "MISMATCH") && (refusal.Low != 2 || refusal.High != uint32(v.reply[len(v.reply)-1])) {
				t.Errorf("%s: got %v", v.name, refusal)
			}
		}
		if want := strings.Fields(v.name)[0]; got != want {
			t.Errorf("%s: got %s", v.name, got)
		}
	}
}

func TestClientWritesTheRFCsBytes(t *testing.T) {
	cred := oncrpc.Cred{Flavor: oncrpc.AuthSys, Stamp: 0x12345678, Machine: "box", UID: 1000, GID: 100, GIDs: []uint32{4, 24}}
	c, accept := impostor(t, oncrpc.Dialer{Cred: cred})
	done := inBackground(func() error { return c.Call(bounded(t), proc(procUID), nil, nil) })
	all := vectors(t)
	want := all[slices.IndexFunc(all, func(v vector) bool { return v.name == "SUCCESS with AUTH_SYS" })].call
	if got := accept().receive(); !bytes.Equal(got[4:], want[4:]) {
		t.Errorf(" got %x\nwant %x", got, want)
	}
	c.Close()
	<-done
}

// FuzzServer sends any message, and checks that the server is still there and has
// said nothing but a reply to it.
func FuzzServer(f *testing.F) {
	for _, v := range vectors(f) {
		f.Add(v.call)
	}
	r := newRig(f, &oncrpc.Server{Quick: true})
	dial := r.listenOnPipes()
	pipe := dial()
	f.Fuzz(func(t *testing.T, call []byte) {
		if parsed, err := wire.ParseCall(call); err == nil && parsed.Procedure >= procPanic && parsed.Procedure <= procReserve ||
			bytes.Contains(call, []byte("the end")) {
			t.Skip()
		}
		pipe.t = t
		pipe.send(call, message(1, procEcho, opaque("the end")))
		for {
			got := pipe.receive()
			if bytes.HasSuffix(got, opaque("the end")) {
				return
			}
			reply, err := wire.ParseReply(got)
			if again, _ := xdr.Append(nil, &reply); err != nil || !bytes.Equal(got[:4], call[:4]) || !bytes.Equal(again, got) {
				t.Fatalf("got %x, %v", got, err)
			}
		}
	})
}
