package trace

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/internal/wire"
)

func TestPairing(t *testing.T) {
	as := func(cred wire.Auth, args []byte) []byte {
		return encode(&wire.Call{XID: 1, Program: testProgram, Version: 1, Cred: cred, Args: args})
	}
	for name, c := range map[string]struct {
		play func(*scene)
		want counts
	}{
		"a replay": {func(s *scene) {
			s.exchange(hostA, 1, "args", "same")
			s.exchange(hostA, 1, "args", "same")
		}, counts{calls: 2, replies: 2, retransmissions: 1}},
		"three executions are one differing call": {func(s *scene) {
			for _, results := range []string{"1st.", "2nd.", "3rd."} {
				s.exchange(hostA, 1, "args", results)
			}
		}, counts{calls: 3, replies: 3, retransmissions: 2, differing: 1}},
		"an error differs from an empty success": {func(s *scene) {
			s.exchange(hostA, 1, "", "")
			s.udp(hostA, server, callOf(1, ""))
			s.udp(server, hostA, encode(&wire.Reply{XID: 1, Status: wire.SystemErr}))
		}, counts{calls: 2, replies: 2, retransmissions: 1, differing: 1}},
		"copies with no reply are one unanswered call": {func(s *scene) {
			s.udp(hostA, server, callOf(1, "args"))
			s.udp(hostA, server, callOf(1, "args"))
		}, counts{calls: 2, retransmissions: 1, unanswered: 1}},
		"a reply to another port is an orphan": {func(s *scene) {
			s.udp(hostA, server, callOf(1, "args"))
			s.udp(server, hostAPort2, replyOf(1, ""))
		}, counts{calls: 1, replies: 1, unanswered: 1, orphans: 1}},
		"another host is another call": {func(s *scene) {
			s.exchange(hostA, 1, "args", "1st.")
			s.exchange(hostB, 1, "args", "2nd.")
		}, counts{calls: 2, replies: 2}},
		"another UDP port is a possible retry": {func(s *scene) {
			s.exchange(hostA, 1, "args", "1st.")
			s.exchange(hostAPort2, 1, "args", "2nd.")
		}, counts{calls: 2, replies: 2, possible: 1}},
		"other arguments are another call": {func(s *scene) {
			s.exchange(hostA, 1, "this", "1st.")
			s.exchange(hostA, 1, "that", "2nd.")
		}, counts{calls: 2, replies: 2}},
		"two calls in flight under one XID": {func(s *scene) {
			s.udp(hostA, server, callOf(1, "this"))
			s.exchange(hostA, 1, "that", "1st.")
			s.udp(server, hostA, replyOf(1, "2nd."))
		}, counts{calls: 2, replies: 2}},
		"a late copy after its XID was used again": {func(s *scene) {
			s.exchange(hostA, 1, "this", "1st.")
			s.exchange(hostA, 1, "that", "2nd.")
			s.exchange(hostA, 1, "this", "1st.")
		}, counts{calls: 3, replies: 3, retransmissions: 1}},
		"a new stamp is the same user, a new uid is not": {func(s *scene) {
			s.udp(hostA, server, as(wire.Auth{Flavor: authSys, Body: words(1, 0, 7, 7, 0)}, nil))
			s.udp(hostA, server, as(wire.Auth{Flavor: authSys, Body: words(2, 0, 7, 7, 0)}, nil))
			s.udp(hostA, server, as(wire.Auth{Flavor: authSys, Body: words(2, 0, 8, 7, 0)}, nil))
		}, counts{calls: 3, retransmissions: 1, unanswered: 2}},
		"RPCSEC_GSS wraps each copy anew": {func(s *scene) {
			for seq := range uint32(2) {
				wrapped := words(8, seq, 42, 4, ^seq)
				s.udp(hostA, server, as(wire.Auth{Flavor: rpcsecGSS, Body: words(1, 0, seq, gssIntegrity, 0)}, wrapped))
				s.udp(server, hostA, encode(&wire.Reply{XID: 1, Verf: wire.Auth{Flavor: rpcsecGSS, Body: words(seq)}, Results: wrapped}))
			}
		}, counts{calls: 2, replies: 2, retransmissions: 1}},
		"datagrams that segmentation offload has joined": {func(s *scene) {
			s.udp(hostA, server, slices.Concat(callOf(1001, "12345678"), callOf(1002, "12345678"), callOf(1003, "last")))
			s.udp(server, hostA, slices.Concat(replyOf(1003, ""), replyOf(1001, ""), replyOf(1002, "")))
		}, counts{calls: 3, replies: 3}},
		"messages as the data of others": {func(s *scene) {
			s.exchange(hostA, 1, string(callOf(0x5eed0000, "")), string(replyOf(2, "")))
		}, counts{calls: 1, replies: 1}},
		"a retry on a new connection": {func(s *scene) {
			c, srv := s.connect(hostA, server, 100)
			c.send(callOf(1, "args"))
			srv.send(replyOf(1, "1st."))
			c, srv = s.connect(hostAPort2, server, 200)
			c.send(callOf(1, "args"))
			srv.send(replyOf(1, "2nd."))
		}, counts{calls: 2, replies: 2, retransmissions: 1, differing: 1}},
		"a retry on a new connection from the same port": {func(s *scene) {
			c, _ := s.connect(hostA, server, 5000)
			c.send(callOf(1, "args"))
			c, srv := s.connect(hostA, server, 4000)
			c.send(callOf(1, "args"))
			srv.send(replyOf(1, ""))
			srv.segment(layers.TCP{RST: true}, nil)
			c, _ = s.connect(hostA, server, 4000)
			c.send(callOf(1, "args"))
		}, counts{calls: 3, replies: 1, retransmissions: 2}},
		"two connections side by side may be two clients": {func(s *scene) {
			one, _ := s.connect(hostA, server, 100)
			two, _ := s.connect(hostAPort2, server, 200)
			one.send(callOf(1, "args"))
			two.send(callOf(1, "args"))
		}, counts{calls: 2, unanswered: 2, possible: 1}},
		"a callback under the XID of a call": {func(s *scene) {
			c, srv := s.connect(hostA, server, 100)
			c.send(callOf(1, "args"))
			srv.send(callOf(1, "args"))
			c.send(replyOf(1, "back"))
			srv.send(replyOf(1, "fore"))
		}, counts{calls: 2, replies: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			var s scene
			c.play(&s)
			expect(t, read(t, s.pcap(), Options{}), c.want, "")
		})
	}
}

func TestWindowKeepsUnansweredCallsLonger(t *testing.T) {
	var s scene
	s.udp(hostA, server, callOf(1, "lost"))
	for xid := range uint32(50) {
		s.exchange(hostA, 100+xid, "", "")
	}
	s.exchange(hostA, 1, "lost", "")
	s.exchange(hostA, 100, "", "")
	expect(t, read(t, s.pcap(), Options{Window: 20}), counts{calls: 53, replies: 52, retransmissions: 1}, "raise --window")
	expect(t, read(t, s.pcap(), Options{}), counts{calls: 53, replies: 52, retransmissions: 2}, "")
}

func TestListsAreBoundedAndCountsAreNot(t *testing.T) {
	var s scene
	for range 40 {
		s.exchange(hostB, 1, "", "same")
	}
	s.exchange(hostB, 1, "", "last")
	for xid := range uint32(maxListed + 5) {
		s.udp(hostA, server, callOf(xid, ""))
		s.exchange(hostA, xid, "", "same")
	}
	s.udp(server, hostA, replyOf(maxListed+4, "else"))
	r := read(t, s.pcap(), Options{})
	expect(t, r, counts{calls: 41 + 2*(maxListed+5), replies: 41 + maxListed + 6, retransmissions: 40 + maxListed + 5, differing: 2}, "too many retries")
	first, last := r.Retried[0], r.Retried[len(r.Retried)-1]
	if first.Copies != 41 || len(first.Calls) != maxPerRetry || !first.Replies[len(first.Replies)-1].Differs {
		t.Errorf("the call with 41 copies is listed as %+v", first)
	}
	if len(r.Retried) != maxListed+1 || !last.RepliesDiffer || last.Copies != 2 {
		t.Errorf("%d listed, the last %+v; want the late call whose replies differ", len(r.Retried), last)
	}
}

func TestHarmIsListedWhenTheListIsFull(t *testing.T) {
	var s scene
	s.talk(remove4(1, 0, 1, 0), remove4(1, 0, 1, 0))
	for xid := range uint32(2 * maxListed) {
		s.talk(nfs3(10+xid, nfsGetattr), resultOf(10+xid, nfsOK, 1), resultOf(10+xid, nfsOK, 2))
	}
	s.talk(remove4(2, 0, 1, 0), nfs3(3, nfsMkdir), resultOf(3, nfsOK), resultOf(3, nfsExist))
	r := read(t, s.pcap(), Options{})
	if last := r.Retried[len(r.Retried)-1]; len(r.Retried) != 2*maxListed+1 || last.Verdict != Harmful || len(r.Reissued) != 0 || r.Reissues != 1 {
		t.Errorf("%d retried and %d reissued calls are listed, the last %+v", len(r.Retried), len(r.Reissued), last)
	}
}

func TestClientsAndStatusesPastTheLimitShareARow(t *testing.T) {
	var s scene
	for i := range maxClients + 7 {
		s.talkBetween(hostNumber(i), server, nfs3(1, nfsMkdir), resultOf(1, uint32(20000+i)))
	}
	r := read(t, s.pcap(), Options{})
	if len(r.Clients) != maxClients+1 || r.Clients[maxClients].Calls != 7 {
		t.Errorf("%d rows, the last %+v", len(r.Clients), r.Clients[len(r.Clients)-1])
	}
	if failures := r.Procedures[0].Failures; len(failures) != maxStatuses+1 || sum(failures) != r.Replies {
		t.Errorf("%d statuses count %d of %d replies", len(failures), sum(failures), r.Replies)
	}
}

func TestProceduresPastTheLimitShareARow(t *testing.T) {
	var s scene
	for n := range uint32(maxProcedures + 7) {
		s.udp(hostA, server, encode(&wire.Call{XID: n, Program: testProgram, Procedure: n}))
	}
	rows := read(t, s.pcap(), Options{}).Procedures
	if len(rows) != maxProcedures+1 || rows[maxProcedures].Calls != 7 {
		t.Errorf("%d rows, the last %+v", len(rows), rows[len(rows)-1])
	}
}

func TestLatencyPercentiles(t *testing.T) {
	var s scene
	for xid := range uint32(100) {
		s.udp(hostA, server, callOf(xid, ""))
	}
	for xid := range uint32(100) { // 1, 3, ... 199 ms after their calls
		s.udp(server, hostA, replyOf(99-xid, ""))
	}
	l := read(t, s.pcap(), Options{}).Procedures[0].Latency
	for got, want := range map[int64]int64{l.P50: 99_000, l.P90: 179_000, l.P99: 197_000, l.Max: 199_000} {
		if got < want || got > want+want/100 {
			t.Errorf("latency %+v: got %d µs, want %d", l, got, want)
		}
	}
}

func TestSpecNamesAndDecodes(t *testing.T) {
	spec, err := idl.Parse("t.x", fmt.Appendf(nil, "program TALLY { version V { int ADD(int, string) = 3; } = 1; } = %d;", testProgram), idl.Options{})
	if err != nil {
		t.Fatal(err)
	}
	var s scene
	args := string(words(5, 4)) + "\x1b[2J"
	s.exchange(hostA, 7, args, string(words(5)))
	s.exchange(hostA, 7, args, string(words(10)))
	var text strings.Builder
	read(t, s.pcap(), Options{Spec: spec, Each: func(l *Line) { fmt.Fprintln(&text, l) }}).WriteText(&text, true)
	lines := strings.Split(text.String(), "\n")
	for _, want := range []string{
		`     4   0.003000 udp 192.0.2.1:800 < 192.0.2.9:2049 0x00000007 reply TALLY v1 ADD  10  (differs)  3ms`,
		`  frame 2  0.001000  reply to  udp 192.0.2.1:800  5`,
		`  frame 4  0.003000  reply to  udp 192.0.2.1:800  10  (differs)`,
	} {
		if !slices.Contains(lines, want) {
			t.Errorf("no line %q in:\n%s", want, &text)
		}
	}
	if !strings.Contains(text.String(), "\nTALLY v1 ADD 5 ") || strings.Contains(text.String(), "\x1b") {
		t.Errorf("the arguments are missing or raw:\n%q", &text)
	}
}

func TestJournalForgetsWhatItOverwrites(t *testing.T) {
	var log journal
	var places []excerpt
	const size = 3001
	for i := range 3 * journalSize / size {
		places = append(places, log.keep(slices.Repeat([]byte{byte(i)}, size), size))
	}
	kept := 0
	for i, place := range places {
		if b := log.get(place); b != nil {
			kept++
			if b[0] != byte(i) || b[size-1] != byte(i) {
				t.Fatalf("reply %d came back as %d...%d", i, b[0], b[size-1])
			}
		}
	}
	if kept != journalSize/size {
		t.Errorf("kept %d replies, want %d", kept, journalSize/size)
	}
}
