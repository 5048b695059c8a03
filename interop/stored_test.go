//go:build linux

package interop

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A movingAddress stands for a service address that moves between servers: each of them
// sees the client at the same address and port. It loses every message from the first
// reply on, until it is moved.
type movingAddress struct {
	socket *net.UDPConn
	server atomic.Pointer[netip.AddrPort] // nil while messages are lost
	lost   atomic.Bool
}

func newMovingAddress(t *testing.T, first server) *movingAddress {
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testenv.Check(t, err)
	t.Cleanup(func() { socket.Close() })
	m := &movingAddress{socket: socket}
	m.moveTo(first)
	go m.forward()
	return m
}

func (m *movingAddress) moveTo(s server) { m.server.Store(new(netip.MustParseAddrPort(s.address))) }

func (m *movingAddress) forward() {
	var client netip.AddrPort
	message := make([]byte, 64<<10)
	for {
		n, from, err := m.socket.ReadFromUDPAddrPort(message)
		if err != nil {
			return
		}
		server := m.server.Load()
		switch {
		case server == nil:
		case from != *server:
			client = from
			m.socket.WriteToUDPAddrPort(message[:n], *server)
		case m.lost.Load():
			m.socket.WriteToUDPAddrPort(message[:n], client)
		default:
			m.server.Store(nil)
			m.lost.Store(true)
		}
	}
}

// appendAcrossKill has rpcgen's client append "x", and kills the server between its
// commit and the reply's arrival. It returns what the client printed.
func appendAcrossKill(t *testing.T, client string, first server, next func() server) string {
	address := newMovingAddress(t, first)
	caller := testenv.Start(t, command(t, client, "udp", fmt.Sprint(address.socket.LocalAddr().(*net.UDPAddr).Port), "append"))
	caller.Until("the first reply", address.lost.Load)
	first.End(syscall.SIGKILL)
	address.moveTo(next())
	caller.Wait()
	return caller.Output()
}

func TestRpcgenClientRunsOnceWithAStoredCache(t *testing.T) {
	t.Parallel()
	client := buildC(t, "client")
	const once, twice = "append: 0 \"\"\nget: 0 \"x\"\n", "append: 0 \"x\"\nget: 0 \"xx\"\n"
	for _, c := range []struct{ name, first, others, want string }{
		{"with the flag", "--drc-store", "--drc-store", once},
		{"with the flag on the first server alone", "--drc-store", "--drc-store=false", once},
		{"without the flag", "--drc-store=false", "--drc-store=false", twice},
	} {
		t.Run("kill -9/"+c.name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			restart := func() server { return serve(t, "off", "--data", dir, c.others) }
			expect(t, appendAcrossKill(t, client, serve(t, "off", "--data", dir, c.first), restart), c.want)
		})
		t.Run("failover/"+c.name, func(t *testing.T) {
			t.Parallel()
			members := fmt.Sprintf("a=%s,b=%s,c=%s", testenv.LastingAddress(t), testenv.LastingAddress(t), testenv.LastingAddress(t))
			node := func(name, flag string) server {
				return serve(t, "off", "--data", t.TempDir(), "--node", name, "--cluster", members, flag)
			}
			nodes := []server{node("a", c.first), node("b", c.others), node("c", c.others)}
			for _, n := range nodes {
				run(t, "hapax", "put", "ready", "", "--server", n.address, "--timeout", "1m")
			}
			nodes[0].Until("format 2", func() bool {
				status, _ := command(t, "hapax", "cluster", "status", "--json", "--cluster", members).Output()
				return strings.Count(strings.ReplaceAll(string(status), " ", ""), `"agreed_format":2`) == len(nodes)
			})
			// The leader is killed, if it can be the first server.
			first := 0
			if c.first == c.others {
				first = max(slices.IndexFunc(nodes, func(n server) bool { return n.counter(t, "raft_leader") == 1 }), 0)
			}
			survivor := func() server {
				next := nodes[(first+1)%len(nodes)]
				run(t, "hapax", "get", "ready", "--server", next.address, "--timeout", "1m")
				return next
			}
			expect(t, appendAcrossKill(t, client, nodes[first], survivor), c.want)
		})
	}
}

func (s server) counter(t testing.TB, name string) uint64 {
	rpc := dial(t, oncrpc.Dialer{}, "tcp", s.address)
	defer rpc.Close()
	stats, err := kvprog.NewKVV1Client(rpc).KVStats(t.Context())
	testenv.Check(t, err)
	return stats.Counters[slices.IndexFunc(stats.Counters, func(c kvprog.KVCounter) bool { return c.Name == name })].Value
}

func TestStoredCacheIsRefusedWhereItCannotWork(t *testing.T) {
	t.Parallel()
	expect(t, testenv.Exits(t, 2, serveCommand(t, "off", "--drc-store")), "--drc-store needs --data")
	expect(t, testenv.Exits(t, 2, serveCommand(t, "off", "--drc-store", "--data", t.TempDir(), "--drc-entries", "0")), "--drc-entries 0 turns off")
}

// BenchmarkStoredCache compares a durable server with --drc-store and one without, on
// 64 PUTs in flight: from as many libtirpc clients, and from one Go client. The stored
// cache is filled first, so that each write also evicts a reply. Each iteration is a
// round on each server, and the figures are medians:
//
//	go test ./interop -run '^$' -bench StoredCache -benchtime 11x
func BenchmarkStoredCache(b *testing.B) {
	load := buildC(b, "load")
	plain, stored := serve(b, "off", "--data", b.TempDir()), serve(b, "off", "--data", b.TempDir(), "--drc-store")
	for stored.counter(b, "drc_evictions") == 0 {
		goRate(b, "tcp", stored.address, 256)
	}
	for _, client := range []struct {
		name string
		rate func(*testing.B, server) float64
	}{
		{"libtirpc-udp", func(b *testing.B, s server) float64 { return cRate(b, load, "udp", s.port, 64) }},
		{"libtirpc-tcp", func(b *testing.B, s server) float64 { return cRate(b, load, "tcp", s.port, 64) }},
		{"go-tcp", func(b *testing.B, s server) float64 { return goRate(b, "tcp", s.address, 64) }},
	} {
		b.Run(client.name, func(b *testing.B) {
			compareRates(b,
				"stored", func() float64 { return client.rate(b, stored) },
				"plain", func() float64 { return client.rate(b, plain) })
		})
	}
}
