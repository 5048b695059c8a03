package trace

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestIndexIsAMap(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		var x index
		want := map[uint64]*call{}
		keys := rapid.SliceOfN(rapid.Uint64(), 1, 40).Draw(rt, "keys")
		for range 200 {
			key := rapid.SampledFrom(keys).Draw(rt, "key")
			if c := want[key]; c != nil && rapid.Bool().Draw(rt, "remove") {
				x.remove(key, c)
				delete(want, key)
			} else {
				want[key] = new(call)
				x.put(key, want[key])
				x.remove(key, new(call)) // not the call that it leads to
			}
			for _, key := range keys {
				if x.get(key) != want[key] || x.used != len(want) {
					rt.Fatalf("key %d is wrong, with %d used of %d", key, x.used, len(want))
				}
			}
		}
	})
}

func TestWindowForgetsSlots(t *testing.T) {
	var s scene
	for seq := range uint32(20) {
		s.talk(remove4(seq, 0, seq, 0), removed4(seq, 0, nfsOK))
	}
	s.talk(remove4(99, 0, 0, 0))
	if r := read(t, s.pcap(), Options{Window: 4}); r.Reissues != 0 {
		t.Errorf("the call is taken for a reissue of %+v", r.Reissued[0])
	}
}

func TestListedCallsOutliveTheWindow(t *testing.T) {
	var s scene
	s.talk(callOf(1, ""))
	s.pause(time.Second)
	s.talk(replyOf(1, ""))
	for xid := range uint32(100) {
		s.exchange(hostA, 100+xid, "", "1st.")
		switch xid {
		case 20:
			s.exchange(hostAPort2, 120, "", "1st.")
		case 30:
			s.talk(replyOf(130, "2nd."))
		}
	}
	r := read(t, s.pcap(), Options{Window: 4})
	if slow, possible, retried := r.Slowest[0], r.Possible[0].Calls, r.Retried[0]; slow.XID != 1 || possible[0].XID != 120 || possible[1].XID != 120 || retried.Answers != 2 {
		t.Errorf("listed %+v, %+v and %+v", slow, possible, retried)
	}
}
