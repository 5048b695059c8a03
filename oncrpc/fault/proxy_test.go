package fault

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/bits"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestRules(t *testing.T) {
	for rule, want := range map[string]struct{ calls, replies []uint32 }{
		"drop call proc=1 first=1":        {[]uint32{2, 3}, []uint32{2, 3}},
		"drop reply prog=7 vers=1 proc=1": {[]uint32{1, 2, 3}, []uint32{3}},
		"drop reply prog=8":               {[]uint32{1, 2, 3}, []uint32{1, 2, 3}},
		"duplicate call first=1":          {[]uint32{1, 1, 2, 3}, []uint32{1, 1, 2, 3}},
		"duplicate reply proc=2":          {[]uint32{1, 2, 3}, []uint32{1, 2, 3, 3}},
		"delay call proc=1 by=1h":         {[]uint32{3}, []uint32{3}},
		"delay reply first=1 by=1h":       {[]uint32{1, 2, 3}, []uint32{2, 3}},
	} {
		t.Run(rule, func(t *testing.T) {
			onBoth(t, func(t *testing.T, network string) {
				r := newRig(t, Config{}, rule)
				c := r.dial(network)
				c.send(1, 1)
				c.send(2, 1)
				c.send(3, 2)
				c.expect(want.replies...)
				for _, xid := range want.calls {
					if got := r.arrival(); got.xid != xid {
						t.Fatalf("call %d arrived, want %d", got.xid, xid)
					}
				}
			})
		})
	}
}

func TestDelayTakesItsTime(t *testing.T) {
	c := newRig(t, Config{}, "delay call by=30ms", "delay reply by=30ms").dial("udp")
	start := time.Now()
	c.send(1, 1)
	c.expect(1)
	if time.Since(start) < 60*time.Millisecond {
		t.Errorf("answered after %v", time.Since(start))
	}
}

func TestEveryCopyGetsAFreshPortOrXID(t *testing.T) {
	for rule, want := range map[string][2]int{"new-port call": {4, 1}, "new-xid call": {1, 4}, "drop call p=0": {1, 1}} {
		onBoth(t, func(t *testing.T, network string) {
			r := newRig(t, Config{}, rule, "duplicate call")
			c := r.dial(network)
			c.send(5, 1)
			c.send(5, 1)
			c.expect(5, 5, 5, 5)
			ports, xids := map[uint16]bool{}, map[uint32]bool{}
			for range 4 {
				a := r.arrival()
				ports[a.from.Port()], xids[a.xid] = true, true
			}
			if got := [2]int{len(ports), len(xids)}; got != want {
				t.Errorf("%s: the server saw %v ports and XIDs, want %v", rule, got, want)
			}
		})
	}
}

func TestClientsKeepTheirOwnSocketsAndShareFirst(t *testing.T) {
	onBoth(t, func(t *testing.T, network string) {
		r := newRig(t, Config{}, "drop reply first=1")
		a, b := r.dial(network), r.dial(network)
		a.send(1, 1)
		a.send(2, 1)
		a.expect(2)
		b.send(1, 1)
		b.expect(1)
		if a1, a2, b1 := r.arrival(), r.arrival(), r.arrival(); a1.from != a2.from || a1.from == b1.from {
			t.Errorf("calls came from %v, %v and %v", a1.from, a2.from, b1.from)
		}
	})
}

func expectReset(t *testing.T, c *client) {
	t.Helper()
	if _, err := c.receive(); err == nil || err == io.EOF || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, want a reset", err)
	}
}

func TestResetIsForTCP(t *testing.T) {
	r := newRig(t, Config{}, "reset reply first=1")
	u, c := r.dial("udp"), r.dial("tcp")
	u.send(1, 1)
	u.expect(1)
	c.send(2, 1)
	expectReset(t, c)
	c = r.dial("tcp")
	c.send(2, 1)
	c.expect(2)
}

func TestHeldMessagesOutliveAHalfClose(t *testing.T) {
	release := make(chan struct{})
	r := newRig(t, Config{Script: func(m Message) []Fault {
		if m.XID == 1 {
			return []Fault{{Action: Delay, By: 20 * time.Millisecond, Until: release}, {Action: NewPort}}
		}
		return nil
	}})
	c := r.dial("tcp")
	c.send(1, 1)
	c.send(2, 1)
	c.Conn.(*net.TCPConn).CloseWrite()
	c.expect(2)
	close(release)
	c.expect(1)
	if _, err := c.receive(); err != io.EOF {
		t.Errorf("got %v, want the end", err)
	}
}

func TestFragmentsAreOneMessage(t *testing.T) {
	c := newRig(t, Config{}, "duplicate call").dial("tcp")
	args := bytes.Repeat([]byte("hapax..."), 20_000)
	for fragment := range slices.Chunk(message(1, 1, args), 999) {
		c.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(fragment))), fragment...))
	}
	c.Write([]byte{0x80, 0, 0, 0})
	for range 2 {
		if reply, err := c.receive(); err != nil || !bytes.Equal(reply.Results, args) {
			t.Fatalf("got %d bytes, %v", len(reply.Results), err)
		}
	}
}

func TestServerGoingAwayEndsTheConnection(t *testing.T) {
	r := newRig(t, Config{})
	c := r.dial("tcp")
	c.send(1, 1)
	c.expect(1)
	r.server.Close()
	if _, err := c.receive(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, want the end", err)
	}
}

type witness struct {
	mu   sync.Mutex
	seen []string
}

func (w *witness) note(s string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = append(w.seen, s)
}

func (w *witness) Closed(oncrpc.Peer) { w.note("closed") }

func (w *witness) Observe(x *oncrpc.Exchange) {
	w.note(fmt.Sprintf("%d reply=%t %s", x.XID, x.Reply != nil, x.Outcome))
}

func TestFaultsAreLoggedAndObserved(t *testing.T) {
	var log bytes.Buffer
	var w witness
	r := newRig(t, Config{Observer: &w, Logger: slog.New(slog.NewTextHandler(&log, nil))}, "new-xid call first=1", "duplicate call first=1", "drop reply first=1")
	c := r.dial("tcp")
	c.send(1, 3)
	c.expect(1)
	r.Close()
	if want := []string{"1 reply=false new-xid, duplicated", "1 reply=true dropped", "1 reply=true forwarded", "closed"}; !slices.Equal(w.seen, want) {
		t.Errorf("observed %q", w.seen)
	}
	if strings.Count(log.String(), "xid=0x00000001 prog=7 vers=1 proc=3\n") != 3 || !strings.Contains(log.String(), `"drop reply"`) {
		t.Errorf("logged:\n%s", &log)
	}
}

func TestLimits(t *testing.T) {
	t.Run("record", func(t *testing.T) {
		c := newRig(t, Config{MaxRecord: 40}).dial("tcp")
		c.send(1, 1)
		c.expect(1)
		c.Write([]byte{0x80, 0, 0, 41})
		expectReset(t, c)
	})
	t.Run("empty fragments", func(t *testing.T) {
		c := newRig(t, Config{MaxRecord: 40}, "drop call prog=99").dial("tcp")
		c.Write(make([]byte, 16_000*wire.MarkSize))
		expectReset(t, c)
	})
	t.Run("connections", func(t *testing.T) {
		r := newRig(t, Config{MaxClients: 1})
		c := r.dial("tcp")
		c.send(1, 1)
		c.expect(1)
		if conn, err := net.Dial("tcp", r.Addr().String()); err == nil { // The reset may beat the dial.
			defer conn.Close()
			conn.SetDeadline(time.Now().Add(patience))
			expectReset(t, &client{conn, t, true})
		}
		c.send(2, 1)
		c.expect(2)
	})
	t.Run("UDP clients and spare ports", func(t *testing.T) {
		var log bytes.Buffer
		r := newRig(t, Config{MaxClients: 2, Logger: slog.New(slog.NewTextHandler(&log, nil))}, "new-port call proc=2")
		a, b, c := r.dial("udp"), r.dial("udp"), r.dial("udp")
		for _, c := range []*client{a, b, a, c, a} {
			c.send(1, 1)
			c.expect(1)
		}
		for range 5 {
			a.send(1, 2)
			a.expect(1)
		}
		r.mu.Lock()
		spares := r.spares.Len()
		r.mu.Unlock()
		r.Close()
		if evicted := "silent longest\" client=" + b.LocalAddr().String(); spares != 2 || strings.Count(log.String(), "WARN") != 1 || !strings.Contains(log.String(), evicted) {
			t.Errorf("%d spare ports, and the log:\n%s", spares, &log)
		}
	})
	t.Run("held", func(t *testing.T) {
		release := make(chan struct{})
		c := newRig(t, Config{MaxHeld: heldOverhead + 100, Script: func(m Message) []Fault {
			if !m.Reply && m.Proc.Procedure == 1 {
				return []Fault{{Action: Delay, Until: release}}
			}
			return nil
		}}).dial("tcp")
		c.send(1, 1)
		c.send(2, 1)
		c.send(3, 2)
		c.expect(3)
		close(release)
		c.Conn.(*net.TCPConn).CloseWrite()
		c.expect(1)
		if reply, err := c.receive(); err != io.EOF {
			t.Errorf("got the reply to %d, %v", reply.XID, err)
		}
	})
}

func TestRefusesToCallItself(t *testing.T) {
	r := newRig(t, Config{})
	r.Close()
	if _, err := Listen(r.Addr().String(), r.Addr().String(), Config{}); err == nil || !strings.Contains(err.Error(), "itself") {
		t.Errorf("got %v", err)
	}
}

func TestDamage(t *testing.T) {
	args := []byte("sixteen bytes...")
	for _, kind := range []string{"call", "reply"} {
		onBoth(t, func(t *testing.T, network string) {
			c := newRig(t, Config{}, "truncate "+kind+" nth=1", "corrupt "+kind+" nth=2").dial(network)
			echo := func() []byte {
				c.sendMessage(message(1, 1, args))
				return must(c.receive()).Results
			}
			if got := echo(); string(got) != "sixteen " {
				t.Errorf("a truncated %s gave %q", kind, got)
			}
			flipped := 0
			for i, b := range echo() {
				flipped += bits.OnesCount8(b ^ args[i])
			}
			if got := echo(); flipped != 1 || !bytes.Equal(got, args) {
				t.Errorf("a corrupt %s had %d bits flipped, and the next gave %q", kind, flipped, got)
			}
		})
	}
}

func TestDamageToAMessageWithNoBodySpoilsItsLastWord(t *testing.T) {
	var p Proxy
	p.SetRules(nil)
	whole := message(1, 0, nil)
	for _, action := range []Action{Truncate, Corrupt} {
		got := p.damage(bytes.Clone(whole), 0, []Fault{{Action: action}})
		if bytes.Equal(got, whole) || !bytes.HasPrefix(got, whole[:len(whole)-4]) {
			t.Errorf("%s gave %x", action, got)
		}
	}
}

func TestBehindOrdersMessagesWithoutAClock(t *testing.T) {
	onBoth(t, func(t *testing.T, network string) {
		r := newRig(t, Config{}, "delay call nth=1 behind=3")
		c := r.dial(network)
		c.send(1, 1)
		c.send(2, 1)
		c.expect(2)
		c.send(3, 1)
		for _, want := range []uint32{2, 3, 1} {
			if got := r.arrival().xid; got != want {
				t.Fatalf("call %d arrived, want %d", got, want)
			}
		}
	})
}

func TestNewRulesLeaveClientsTheirPorts(t *testing.T) {
	onBoth(t, func(t *testing.T, network string) {
		r := newRig(t, Config{})
		c := r.dial(network)
		c.send(1, 1)
		c.expect(1)
		earlier := r.Totals()
		for range 2 {
			r.SetRules(MustParseRules("drop call first=1"))
			c.send(2, 1)
			c.send(3, 1)
			c.expect(3)
		}
		if before, after := r.arrival(), r.arrival(); before.from != after.from {
			t.Errorf("calls came from %v, and then %v", before.from, after.from)
		}
		if got, want := r.Totals(), (Totals{5, 3, map[Action]uint64{Drop: 2}}); !reflect.DeepEqual(got, want) {
			t.Errorf("totals %v, want %v", got, want)
		}
		if len(earlier.Faults) != 0 {
			t.Errorf("earlier totals changed to %v", earlier)
		}
	})
}
