package fault

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/reserved"
	"github.com/hapax-rpc/hapax/internal/sockerr"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
	"github.com/hapax-rpc/hapax/xdr"
)

// The tests here show that the proxy adds no fault of its own.

// A tap is a proxy whose server is the test itself.
type tap struct {
	*Proxy
	t        *testing.T
	listener *net.TCPListener
}

func newTap(t *testing.T, config Config, rules ...string) *tap {
	listener := must(net.Listen("tcp", "127.0.0.1:0")).(*net.TCPListener)
	listener.SetDeadline(time.Now().Add(patience))
	config.Rules = MustParseRules(rules...)
	p := must(Listen("127.0.0.1:0", listener.Addr().String(), config))
	t.Cleanup(func() { p.Close(); listener.Close() })
	return &tap{p, t, listener}
}

// connect returns both ends of a connection through the proxy.
func (p *tap) connect(from netip.AddrPort) (client, server *net.TCPConn) {
	dialer := net.Dialer{LocalAddr: net.TCPAddrFromAddrPort(from), Control: reuseAddress}
	conn, err := dialer.Dial("tcp", p.Addr().String())
	for start := time.Now(); sockerr.IsPortTaken(err) && time.Since(start) < patience; time.Sleep(time.Millisecond) {
		conn, err = dialer.Dial("tcp", p.Addr().String())
	}
	client, server = must(conn, err).(*net.TCPConn), must(p.listener.AcceptTCP())
	for _, end := range []net.Conn{client, server} {
		end.SetDeadline(time.Now().Add(patience))
		p.t.Cleanup(func() { end.Close() })
	}
	return client, server
}

var anyPort netip.AddrPort

// carries demands that data arrives as it was sent.
func carries(t *testing.T, from, to net.Conn, data []byte) {
	t.Helper()
	go from.Write(data)
	got := make([]byte, len(data))
	if n, err := io.ReadFull(to, got); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("%d of %d bytes arrived (%v); equal: %t", n, len(data), err, bytes.Equal(got, data))
	}
}

func ends(t *testing.T, conn net.Conn, want error) {
	t.Helper()
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func callRecord(xid uint32) []byte { return wire.AppendRecord(nil, message(xid, 1, nil)) }

func replyRecord(xid uint32) []byte { return wire.AppendRecord(nil, wire.AppendSuccess(nil, xid)) }

// withAndWithoutRules runs a test on both ways of relaying: as bytes arrive, and by whole records.
func withAndWithoutRules(t *testing.T, test func(t *testing.T, rules ...string)) {
	t.Run("no rules", func(t *testing.T) { test(t) })
	t.Run("rules that miss", func(t *testing.T) { test(t, "drop call prog=99", "drop reply prog=99") })
}

func TestReconnectKeepsThePort(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the test's own client needs Linux's way with TIME_WAIT")
	}
	for name, end := range map[string]func(t *testing.T, client, server *net.TCPConn){
		"a rule resets": func(t *testing.T, client, server *net.TCPConn) {
			server.Write(replyRecord(1))
			ends(t, client, sockerr.ECONNRESET)
		},
		"the client resets": func(t *testing.T, client, server *net.TCPConn) { reset(client) },
		"the server resets": func(t *testing.T, client, server *net.TCPConn) {
			reset(server)
			ends(t, client, sockerr.ECONNRESET)
		},
		"the client closes": func(t *testing.T, client, server *net.TCPConn) {
			client.CloseWrite()
			ends(t, server, io.EOF)
			server.Close()
			ends(t, client, io.EOF)
		},
		"the server closes": func(t *testing.T, client, server *net.TCPConn) {
			server.Close()
			ends(t, client, io.EOF)
		},
		"the client leaves a busy server": func(t *testing.T, client, server *net.TCPConn) {
			client.CloseWrite()
			ends(t, server, io.EOF)
			reset(client)
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newTap(t, Config{}, "reset reply")
			client, server := p.connect(datagram.AddrPort(must(net.ResolveTCPAddr("tcp", testenv.LastingAddress(t)))))
			want := server.RemoteAddr().String()
			for range 5 {
				carries(t, client, server, callRecord(1))
				end(t, client, server)
				client.Close()
				client, server = p.connect(datagram.AddrPort(client.LocalAddr()))
				if got := server.RemoteAddr().String(); got != want {
					t.Fatalf("the server saw %s, and then %s", want, got)
				}
			}
		})
	}
}

func TestAPortGoesToAnotherClientLast(t *testing.T) {
	pool := newPool([]uint16{1, 2, 3, 4})
	client := func(port uint16) origin { return origin{client: netip.AddrPortFrom(netip.IPv6Loopback(), port)} }
	var given []uint16
	for i := range uint16(4) {
		given = append(given, pool.next())
		pool.assign(given[i], client(i))
	}
	if !slices.Equal(slices.Sorted(slices.Values(given)), pool.ports) || pool.recall(client(0)) != given[0] {
		t.Fatalf("gave out %v", given)
	}
	// The first client has just come back, so the second loses its port.
	port := pool.next()
	pool.assign(port, client(4))
	if port != given[1] || pool.recall(client(1)) != 0 || pool.recall(client(4)) != port {
		t.Errorf("gave out %v, and then %d", given, port)
	}
}

func TestUDPClientGetsItsPortBack(t *testing.T) {
	r := newRig(t, Config{MaxClients: 1})
	a, b := r.dial("udp"), r.dial("udp")
	for _, c := range []*client{a, b, a} {
		c.send(1, 1)
		c.expect(1)
	}
	if a1, b1, a2 := r.arrival(), r.arrival(), r.arrival(); a1.from != a2.from || a1.from == b1.from {
		t.Errorf("calls came from %v, %v and %v", a1.from, b1.from, a2.from)
	}
}

func TestLoopbackClientsKeepTheirHosts(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127.0.0.0/8")
	}
	_, server := newTap(t, Config{}).connect(netip.MustParseAddrPort("127.0.0.2:0"))
	if got := datagram.AddrPort(server.RemoteAddr()).Addr().String(); got != "127.0.0.2" {
		t.Errorf("the server saw %s", got)
	}
}

func TestReservedPortsAreForThoseWhoHaveOne(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	allowed := reserved.Ports()
	for _, offered := range []bool{false, true} {
		onBoth(t, func(t *testing.T, network string) {
			r := newRig(t, Config{ReservedPort: offered}, "new-port call proc=2")
			for _, port := range []int{600, 1024} {
				dialer := net.Dialer{LocalAddr: &net.UDPAddr{Port: port}}
				if network == "tcp" {
					dialer.LocalAddr = &net.TCPAddr{Port: port}
				}
				c := &client{must(dialer.Dial(network, r.Addr().String())), t, network == "tcp"}
				c.SetDeadline(time.Now().Add(patience))
				want, calls := offered && port < 1024, uint32(2)
				if want {
					calls = 400 // more than there are reserved ports, each from a fresh one
				}
				for i := range calls {
					c.send(i, min(i+1, 2))
					c.expect(i)
					got := r.arrival().from.Port()
					if (got < 1024) != want || want && !slices.Contains(allowed, got) {
						t.Fatalf("ReservedPort %t: a client at port %d called from %d", offered, port, got)
					}
				}
				reset(c.Conn)
			}
		})
	}
}

func TestEachEndSeesHowTheOtherEnded(t *testing.T) {
	withAndWithoutRules(t, func(t *testing.T, rules ...string) {
		p := newTap(t, Config{}, rules...)
		for _, swap := range []bool{false, true} {
			connect := func() (a, b *net.TCPConn) {
				a, b = p.connect(anyPort)
				carries(t, a, b, callRecord(1))
				if swap {
					return b, a
				}
				return a, b
			}
			a, b := connect()
			reset(a)
			ends(t, b, sockerr.ECONNRESET)

			a, b = connect()
			a.CloseWrite()
			ends(t, b, io.EOF)
			carries(t, b, a, callRecord(2))
			b.Close()
			ends(t, a, io.EOF)

			// Whoever writes to a closed end learns of it.
			a, b = connect()
			a.Close()
			ends(t, b, io.EOF)
			var err error
			for ; err == nil; time.Sleep(time.Millisecond) {
				_, err = b.Write(callRecord(3))
			}
			if errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal(err)
			}

			// Half a record arrives too.
			a, b = connect()
			a.Write(callRecord(4)[:10])
			a.CloseWrite()
			if got := must(io.ReadAll(b)); !bytes.Equal(got, callRecord(4)[:10]) {
				t.Errorf("got % x", got)
			}
		}
	})
}

func fragmented(msg []byte, size int) (record []byte) {
	for fragment := range slices.Chunk(msg, size) {
		record = append(binary.BigEndian.AppendUint32(record, uint32(len(fragment))), fragment...)
	}
	return append(record, 0x80, 0, 0, 0)
}

func TestBytesPassUnchanged(t *testing.T) {
	large := make([]byte, oncrpc.DefaultMaxRecord+100_000)
	rand.NewChaCha8([32]byte{}).Read(large)
	withAndWithoutRules(t, func(t *testing.T, rules ...string) {
		p := newTap(t, Config{}, rules...)
		client, server := p.connect(anyPort)
		// Both ways, so calls from the server and the client's replies are among them.
		for _, data := range [][]byte{
			callRecord(1), replyRecord(1), fragmented(message(2, 1, large[:5000]), 7), {0x80, 0, 0, 0}, wire.AppendRecord(nil, []byte("odd")),
			wire.AppendRecord(nil, message(3, 1, large)), fragmented(message(4, 1, large), 9999), callRecord(5), []byte("GET / HTTP/1.0\r\n\r\n"),
		} {
			carries(t, client, server, data)
			carries(t, server, client, data)
		}
		if got := p.Totals(); got.Calls != 3 || got.Replies != 1 {
			t.Errorf("totals: %+v", got)
		}
	})
}

func TestWithNoRulesNothingWaitsForTheEndOfARecord(t *testing.T) {
	client, server := newTap(t, Config{}).connect(anyPort)
	for _, b := range callRecord(1) {
		carries(t, client, server, []byte{b})
	}
}

func TestNewRulesSpareARecordThatIsUnderWay(t *testing.T) {
	p := newTap(t, Config{})
	client, server := p.connect(anyPort)
	record := callRecord(1)
	carries(t, client, server, record[:10])
	p.SetRules(MustParseRules("drop call"))
	carries(t, client, server, record[10:])
}

func TestNoClientGetsThePortOfAServerThatIsDown(t *testing.T) {
	down := must(net.ListenPacket("udp", "127.0.0.1:0"))
	p := must(Listen("127.0.0.1:0", down.LocalAddr().String(), Config{}))
	defer p.Close()
	down.Close()
	f := p.newFlow(oncrpc.Peer{Transport: oncrpc.UDP, Addr: netip.MustParseAddrPort("127.0.0.1:5000")})
	f.pool = newPool([]uint16{p.server.Port()})
	if conn, err := f.dialOwnPort(); err == nil {
		conn.Close()
		t.Errorf("a socket on %v calls itself", conn.LocalAddr())
	}
}

func TestRulesMissCallsFromTheServer(t *testing.T) {
	client, server := newTap(t, Config{}, "drop call", "drop reply").connect(anyPort)
	carries(t, server, client, callRecord(1))
	carries(t, client, server, replyRecord(1))
}

func TestTLSPassesThrough(t *testing.T) {
	authority := testenv.NewAuthority(t)
	withAndWithoutRules(t, func(t *testing.T, rules ...string) {
		server := &oncrpc.Server{TLS: &tls.Config{Certificates: []tls.Certificate{authority.Issue(t, "server").Certificate}}}
		server.Handle(7, 1, oncrpc.HandlerFunc(func(_ context.Context, c *oncrpc.Call) error {
			c.Reply.Bool(c.Peer.TLS != nil)
			return nil
		}))
		p := newTap(t, Config{MaxRecord: 1000}, rules...)
		go server.Serve(p.listener)
		defer server.Close()
		client := (&oncrpc.Dialer{TLS: &tls.Config{RootCAs: authority.Pool}}).NewClient("tcp", p.Addr().String())
		defer client.Close()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		var secure bool
		err := client.Call(ctx, oncrpc.Proc{Program: 7, Version: 1, Procedure: 1}, nil, func(d *xdr.Decoder) { secure = d.Bool() })
		if err != nil || !secure {
			t.Errorf("under TLS: %t, %v", secure, err)
		}
	})
}

func FuzzBoundary(f *testing.F) {
	f.Add(append(fragmented(message(1, 1, nil), 7), callRecord(2)...), uint8(3))
	f.Fuzz(func(t *testing.T, stream []byte, size uint8) {
		var b boundary
		splitter := wire.Splitter{Max: 1 << 30}
		for data := range slices.Chunk(stream, int(size)+1) {
			for len(data) > 0 {
				record, rest, err := splitter.Next(data)
				if err != nil {
					return
				}
				if n, ended := b.advance(data); n != len(data)-len(rest) || ended != (record != nil) {
					t.Fatalf("took %d bytes, ended %t; the splitter took %d", n, ended, len(data)-len(rest))
				}
				data = rest
			}
		}
	})
}
