package oncrpc_test

import (
	"slices"
	"testing"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func askForMegabytes(p *peer, n int) {
	p.send(slices.Repeat([][]byte{message(1, procReserve, word(1<<20))}, n)...)
}

func TestReserveMakesNoMoreThanTheClientTakes(t *testing.T) {
	r := start(t, &oncrpc.Server{Quick: true, MaxCalls: 400})
	p := r.dial("unix")
	askForMegabytes(p, 100)
	eventually(t, "the rest wait, and count as no calls", func() bool {
		stats := r.Stats()
		return stats.Buffered >= 99*16<<10 && stats.Calls == 1
	})
	r.open()
	eventually(t, "the reply waits", func() bool { return r.Stats().Buffered >= 1<<20+99*16<<10 })
	if made := len(r.entered); made != 1 {
		t.Errorf("%d replies were made for a client that reads none", made)
	}
	for range 100 {
		p.expect(1)
	}
	eventually(t, "nothing is held", func() bool { return r.Stats() == oncrpc.ServerStats{Conns: 1} })
}

func TestReservationsAreBoundedOverAllConnections(t *testing.T) {
	r := start(t, &oncrpc.Server{Quick: true, MaxBuffered: 32 << 20})
	var peers []*peer
	for range 6 {
		peers = append(peers, r.dial("unix"))
		askForMegabytes(peers[len(peers)-1], 1)
	}
	eventually(t, "two wait", func() bool {
		stats := r.Stats()
		return len(r.entered) == 4 && stats.Calls == 4 && stats.Buffered>>14 == 2
	})
	r.open()
	for _, p := range peers {
		p.expect(1)
	}
}

func TestStalledClientsHoldNoReservation(t *testing.T) {
	r := start(t, &oncrpc.Server{MaxBuffered: 8 << 20})
	r.open()
	for range 40 {
		askForMegabytes(r.dial("unix"), 20)
	}
	eventually(t, "most are closed", func() bool {
		stats := r.Stats()
		return r.log.count("to free memory") > 0 && len(r.entered) >= 8 && stats.Conns <= 8 && stats.Calls == 0
	})
	for _, network := range networks {
		must(t, r.client(network, oncrpc.Dialer{}).Call(bounded(t), proc(procReserve), func(e *xdr.Encoder) { e.Uint32(1000) }, nil))
	}
}
