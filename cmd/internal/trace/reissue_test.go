package trace

import (
	"bytes"
	"maps"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

func TestReissueIsANewCallInRPCsCounts(t *testing.T) {
	var s scene
	first, second := remove4(1, 0, 1, 0), remove4(2, 0, 1, 0)
	s.talk(first, first, removed4(1, 5, 0), second, second, removed4(2, 5, 2), remove4(3, 0, 1, 0))
	list, r := lines(t, Options{}, File{Reader: bytes.NewReader(s.pcap())})
	expect(t, r, counts{calls: 5, replies: 2, retransmissions: 2, unanswered: 1}, "")
	if len(r.Retried) != 2 || r.Retried[1].XID != 2 || r.Retried[1].Copies != 2 || r.Retried[1].RepliesDiffer || !r.Retried[1].Partial {
		t.Errorf("retried: %+v", r.Retried)
	}
	whole := r.Reissued[0]
	if r.Reissues != 2 || r.Clients[0].Reissues != 2 || whole.Verdict != Harmful || len(whole.Calls) != 5 || len(whole.Replies) != 2 {
		t.Errorf("%d reissues, and the whole is %+v", r.Reissues, whole)
	}
	if want := map[Verdict]int{Harmful: 1}; !maps.Equal(counted(r.Verdicts), want) || !strings.Contains(shortReport(r), "of 1 retried call") {
		t.Errorf("verdicts %v in:\n%s", r.Verdicts, shortReport(r))
	}
	if !list[3].Reissue || list[4].Reissue || !list[4].Retransmission {
		t.Errorf("lines %v", list)
	}
}

func TestSlotIsKnownAtAnotherServerButNotThroughAProxy(t *testing.T) {
	var s scene
	s.talkBetween(hostA, server, inEnvelope(1, 4))
	s.talkBetween(hostA6, server6, inEnvelope(2, 4), outOfEnvelope(2, 0, 1))
	r := read(t, s.pcap(), Options{})
	expect(t, r, counts{calls: 2, replies: 1, unanswered: 1}, "")
	want := Slot{"once", "09000000000000000000000000000000", 0, 4}
	if *r.Reissued[0].Slot != want || r.Reissued[0].Calls[1].Server != server6 || r.Slowest[0].Slot == nil {
		t.Errorf("listed as %+v, and as slow %+v", r.Reissued[0], r.Slowest[0])
	}

	s = scene{}
	for hop := range 2 * maxLegs {
		s.talkBetween(hostNumber(hop), hostNumber(hop+1), inEnvelope(1, 4))
	}
	if r := read(t, s.pcap(), Options{}); r.Reissues != 0 {
		t.Errorf("%d reissues", r.Reissues)
	}
}

// A proxy changes the server of a call, and NAT its client. A filter then chooses one side.
func TestEachSideOfAProxyHasItsOwnReissues(t *testing.T) {
	for name, far := range map[string]route{"proxy": {from: hostA6, to: server6}, "NAT": {from: hostB, to: server}} {
		var s scene
		for xid, status := range []uint32{nfsOK, 2} {
			call, reply := remove4(uint32(xid), 0, 1, 0), removed4(uint32(xid), 0, status)
			s.talk(call)
			s.talkBetween(far.from, far.to, call, reply)
			s.talk(reply)
		}
		for _, client := range []netip.AddrPort{hostA, far.from} {
			side, err := ParseAddress(client.String())
			testenv.Check(t, err)
			r := read(t, s.pcap(), Options{Filter: Filter{Clients: []Address{side}}})
			if r.Calls != 2 || r.Reissues != 1 || r.Harmful != 1 || len(r.Clients) != 1 {
				t.Errorf("%s, from %s: %d calls, %d reissues, %d harmful, %d clients", name, client, r.Calls, r.Reissues, r.Harmful, len(r.Clients))
			}
		}
	}
}

func TestSlowProxyKeepsItsSidesApart(t *testing.T) {
	var s scene
	for xid := range uint32(3) {
		s.talk(remove4(xid, 0, 1, 0))
	}
	s.talkBetween(hostA6, server6, remove4(1, 0, 1, 0), remove4(2, 0, 1, 0)) // it dropped the first
	for client, calls := range map[netip.AddrPort]int{hostA: 3, hostA6: 2} {
		side, err := ParseAddress(client.String())
		testenv.Check(t, err)
		if r := read(t, s.pcap(), Options{Filter: Filter{Clients: []Address{side}}}); r.Calls != calls || r.Reissues != calls-1 {
			t.Errorf("from %s: %d calls, %d reissues", client, r.Calls, r.Reissues)
		}
	}
}

func TestRetransmissionBeyondAProxyIsKnownAfterAReissue(t *testing.T) {
	var s scene
	s.talk(inEnvelope(1, 4))
	proxy, _ := s.connect(hostA6, server6, 1)
	proxy.send(inEnvelope(1, 4))
	s.talk(inEnvelope(2, 4))
	proxy, _ = s.connect(netip.AddrPortFrom(hostA6.Addr(), 801), server6, 1)
	proxy.send(inEnvelope(1, 4))
	expect(t, read(t, s.pcap(), Options{}), counts{calls: 4, retransmissions: 1, unanswered: 3}, "")
}

// Slots change no count of RPC's, each retry has one cause, and each retried slot one verdict.
func TestSlotsOnlyAddToTheCounts(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		var slotted, plain scene
		sent := map[uint32]int{}
		for range rapid.IntRange(1, 30).Draw(rt, "messages") {
			xid := rapid.Uint32Range(100, 105).Draw(rt, "xid")
			client := rapid.SampledFrom([]route{{from: hostA}, {from: hostAPort2}}).Draw(rt, "client").from
			if rapid.Bool().Draw(rt, "call") {
				sent[xid%2]++
				slotted.talkBetween(client, server, remove4(xid, xid%2, 1, 0))
				plain.talkBetween(client, server, callOf(xid, ""))
				continue
			}
			reply := removed4(xid, 0, rapid.SampledFrom([]uint32{nfsOK, 2, nfsJukebox}).Draw(rt, "status"))
			slotted.talkBetween(client, server, reply)
			plain.talkBetween(client, server, reply)
		}
		r, want := read(t, slotted.pcap(), Options{}), read(t, plain.pcap(), Options{})
		if countsOf(r) != countsOf(want) || len(r.Retried) != len(want.Retried) {
			rt.Fatalf("got %+v, want %+v", countsOf(r), countsOf(want))
		}
		retries := r.Calls - len(sent)
		if r.Retransmissions+r.Reissues != retries || sum(r.Causes) != retries || sum(r.Verdicts) != len(r.judged()) || len(r.judged()) > len(sent) {
			rt.Fatalf("%d retries have the causes %v and the verdicts %v", retries, r.Causes, r.Verdicts)
		}
	})
}

func sum[K comparable](counts map[K]int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
