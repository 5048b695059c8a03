package capturetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/trace"
	"github.com/hapax-rpc/hapax/cmd/internal/tshark"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/capture"
	"github.com/hapax-rpc/hapax/xdr"
)

const (
	holdTime   = 200 * time.Millisecond
	maxQueued  = 64 << 20
	maxSegment = 65000
)

var (
	overUDP = oncrpc.Peer{Transport: oncrpc.UDP, Addr: netip.MustParseAddrPort("127.0.0.2:50001"), Local: netip.MustParseAddrPort("127.0.0.1:7411")}
	overTCP = oncrpc.Peer{Transport: oncrpc.TCP, Addr: overUDP.Addr, Local: overUDP.Local, Conn: 1}
)

func exchange(peer oncrpc.Peer, xid uint32, size int, outcome oncrpc.Outcome) *oncrpc.Exchange {
	body := bytes.Repeat([]byte("x"), size)
	call, _ := xdr.Append(nil, &wire.Call{XID: xid, Program: 0x20001234, Version: 1, Procedure: 1, Args: body})
	reply, _ := xdr.Append(nil, &wire.Reply{XID: xid, Results: body})
	return &oncrpc.Exchange{Peer: peer, XID: xid, Received: time.Now(), Answered: time.Now(), Call: call, Reply: reply, Outcome: outcome}
}

// output keeps each write apart.
type output struct {
	mu     sync.Mutex
	writes [][]byte
	gate   chan struct{} // if not nil, writes wait for it
	err    error
}

func (o *output) Write(p []byte) (int, error) {
	if o.gate != nil {
		<-o.gate
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err != nil {
		return 0, o.err
	}
	o.writes = append(o.writes, bytes.Clone(p))
	return len(p), nil
}

func (o *output) bytes() []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	return bytes.Join(o.writes, nil)
}

func readBack(t *testing.T, file []byte) *trace.Report {
	t.Helper()
	r, err := trace.Read(bytes.NewReader(file), trace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if r.Gaps > 0 || r.Orphans > 0 {
		t.Errorf("%d gaps and %d orphans", r.Gaps, r.Orphans)
	}
	return r
}

func logTo(o *output) *slog.Logger { return slog.New(slog.NewTextHandler(o, nil)) }

func expectLog(t *testing.T, log *output, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if text := string(log.bytes()); strings.Count(text, want) != 1 {
			t.Errorf("want %q once in the log:\n%s", want, text)
		}
	}
}

func TestTsharkFindsNoFault(t *testing.T) {
	path := filepath.Join(t.TempDir(), "test.pcapng")
	w, err := capture.Create(path, capture.DefaultLimit, nil)
	if err != nil {
		t.Fatal(err)
	}
	redialled := overTCP
	redialled.Conn = 2
	peers := []oncrpc.Peer{overUDP, overTCP, redialled}
	for i, addresses := range [][2]string{
		{"[::1]:50002", "[::1]:7411"},
		{"[::ffff:127.0.0.1]:50003", "[::]:7411"},
	} {
		from, to := netip.MustParseAddrPort(addresses[0]), netip.MustParseAddrPort(addresses[1])
		peers = append(peers, oncrpc.Peer{Transport: oncrpc.UDP, Addr: from, Local: to},
			oncrpc.Peer{Transport: oncrpc.TCP, Addr: from, Local: to, Conn: uint64(3 + i)})
	}
	var want []string
	for _, peer := range peers {
		sizes := []int{0, 65000}
		if peer.Transport == oncrpc.TCP {
			sizes = append(sizes, maxSegment-44, 1<<20)
		}
		for _, size := range sizes {
			xid := uint32(len(want))
			w.Observe(exchange(peer, xid, size, oncrpc.Outcome(fmt.Sprint("outcome ", xid))))
			want = append(want, fmt.Sprintf("0x%08x|0|outcome %d", xid, xid), fmt.Sprintf("0x%08x|1|", xid))
		}
	}
	w.Closed(overTCP) // late, and not to be taken for the end of its successor
	w.Closed(redialled)
	w.Close()

	script := filepath.Join(t.TempDir(), "unknown.lua")
	os.WriteFile(script, []byte(`set_preference("rpc.dissect_unknown_programs", true)`), 0o666)
	r := tshark.Reader{Capture: path, Scripts: []string{script}}
	for _, r.TwoPass = range []bool{false, true} {
		if got := r.Fields(t, "rpc.xid || "+tshark.Trouble, "rpc.xid", "rpc.msgtyp", "frame.comment"); !slices.Equal(got, want) {
			t.Errorf("got %q\nwant %q", got, want)
		}
	}
	if faults := r.Fields(t, tshark.Trouble, "frame.number", "_ws.expert.message"); len(faults) > 0 {
		t.Errorf("tshark finds fault: %q", faults)
	}
	if syn, fin := r.Fields(t, "tcp.flags.syn == 1", "tcp.stream"), r.Fields(t, "tcp.flags.fin == 1", "tcp.stream"); len(syn) != 8 || len(fin) != 8 {
		t.Errorf("%d SYNs and %d FINs in 4 connections", len(syn), len(fin))
	}
}

func TestSlowCallIsWrittenInItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out output
		w := capture.New(&out, 0, nil)
		defer w.Close()
		slow := exchange(overTCP, 1, 0, oncrpc.Executed)
		time.Sleep(holdTime / 4)
		w.Observe(exchange(overTCP, 1, 0, oncrpc.Waited))
		time.Sleep(holdTime / 2)
		slow.Answered = time.Now()
		w.Observe(slow)
		clear(slow.Call) // the server uses its buffers again

		time.Sleep(holdTime * 3 / 2) // without a Close
		retried := readBack(t, out.bytes()).Retried
		if len(retried) != 1 {
			t.Fatalf("%d calls were retried", len(retried))
		}
		if calls := retried[0].Calls; calls[0].Comment != "executed" || calls[1].Comment != "waited" {
			t.Errorf("the copies are %+v", calls)
		}
	})
}

func TestValidAfterEveryWrite(t *testing.T) {
	var out output
	w := capture.New(&out, 0, nil)
	for xid := range uint32(100) {
		w.Observe(exchange(overTCP, xid, 20_000, oncrpc.Executed))
	}
	w.Close()
	if len(out.writes) < 10 || w.LeftOut() != 0 {
		t.Fatalf("%d writes, %d messages left out", len(out.writes), w.LeftOut())
	}
	for n := range out.writes {
		if r := readBack(t, bytes.Join(out.writes[:n+1], nil)); len(r.Warnings) > 0 {
			t.Errorf("after write %d: %q", n, r.Warnings)
		}
	}
}

func TestLimit(t *testing.T) {
	for _, limit := range []int{capture.MinLimit, 10_000, 100_000} {
		var out, log output
		w := capture.New(&out, int64(limit), logTo(&log))
		const calls = 1000
		for xid := range uint32(calls) {
			peer := overTCP
			peer.Addr = netip.AddrPortFrom(netip.IPv6Loopback(), uint16(50000+xid%50))
			w.Observe(exchange(peer, xid, 100, oncrpc.Executed))
		}
		w.Close()
		r := readBack(t, out.bytes())
		if size := len(out.bytes()); size > limit || size < limit/2 || r.Calls+r.Replies+w.LeftOut() != 2*calls {
			t.Errorf("limit %d: %d bytes, %d calls, %d replies, %d left out", limit, size, r.Calls, r.Replies, w.LeftOut())
		}
		if want := fmt.Sprintf("the capture says that it left out %d packets", w.LeftOut()); !slices.Equal(r.Warnings, []string{want}) {
			t.Errorf("warnings %q, want %q", r.Warnings, want)
		}
		expectLog(t, &log, "reached its limit", fmt.Sprint("messages_left_out=", w.LeftOut()))
	}
}

func TestSlowOutputLosesWholeExchanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, log := output{gate: make(chan struct{})}, output{}
		w := capture.New(&out, 0, logTo(&log))
		const calls = 40
		for xid := range uint32(calls) {
			w.Observe(exchange(overTCP, xid, 1<<20, oncrpc.Executed))
		}
		close(out.gate)
		time.Sleep(time.Second)
		w.Observe(exchange(overTCP, calls, 1<<20, oncrpc.Executed))
		w.Close()
		fit := maxQueued/(2<<20) - 1
		if r := readBack(t, out.bytes()); r.Calls != fit+1 || r.Replies != r.Calls || w.LeftOut() != 2*(calls-fit) {
			t.Errorf("%d calls, %d replies, %d left out", r.Calls, r.Replies, w.LeftOut())
		}
		expectLog(t, &log, "cannot keep up", fmt.Sprint("messages_left_out=", w.LeftOut()))
	})
}

func TestCloseGivesUpOnStalledOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unread, pipe := io.Pipe()
		defer unread.Close()
		var log output
		w := capture.New(pipe, 0, logTo(&log))
		w.Observe(exchange(overUDP, 1, 0, oncrpc.Executed))
		w.Close()
		expectLog(t, &log, "messages_left_out=2")
	})
}

func TestFailingOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log output
		w := capture.New(&output{err: errors.New("disk full")}, 0, logTo(&log))
		for xid := range uint32(3) {
			w.Observe(exchange(overUDP, xid, 0, oncrpc.Executed))
			time.Sleep(time.Second)
		}
		w.Close()
		expectLog(t, &log, "disk full", "messages_left_out=6")
	})
}
