package rpcbind

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func serveProgram(t *testing.T, number uint32) netip.AddrPort {
	server := new(oncrpc.Server)
	server.Handle(number, 1, oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error { return nil }))
	return serve(t, server)
}

// silent returns the address of a socket that takes connections and never answers.
func silent(t *testing.T) netip.AddrPort {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().(*net.TCPAddr).AddrPort()
}

func TestOnlyADeadServersEntriesGo(t *testing.T) {
	t.Parallel()
	run, wait := together(t)
	defer wait()
	ours := silent(t)
	for name, c := range map[string]struct {
		old      netip.AddrPort
		replaced bool
	}{
		"live":                      {serveProgram(t, program), false},
		"turns us away":             {serve(t, &oncrpc.Server{Allow: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}), false},
		"paused":                    {silent(t), false},
		"port went to another":      {serveProgram(t, program+1), true},
		"port went to the newcomer": {ours, true},
		"wildcard on the same port": {netip.AddrPortFrom(netip.IPv4Unspecified(), ours.Port()), true},
	} {
		run(name, func(t *testing.T) {
			p := newEmbedded(Service{})
			bystander := Entry{program, 2, "tcp", "127.0.0.1.0.1", unknownOwner}
			for _, e := range append(entriesAt(program, 1, c.old), bystander) {
				e.Owner = unknownOwner // as our client is, over TCP
				p.table.set(e)
			}
			want := p.table.all()
			if c.replaced {
				want = []Entry{bystander}
			}
			err := Service{Program: program, Versions: []uint32{1}, Addr: ours}.removeDead(t.Context(), dial(t, "tcp", serve(t, &p.server).String()))
			if got := p.table.all(); (err == nil) != c.replaced || !slices.Equal(got, want) {
				t.Errorf("left %v, %v", got, err)
			}
		})
	}
}

func TestServicesShareAnEmbeddedPortmapper(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	register := func(number uint32, addr netip.AddrPort) *Registration {
		r, err := Register(t.Context(), Service{Program: number, Versions: []uint32{1}, Addr: addr, Allow: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}})
		if err != nil || !r.Registered() {
			t.Fatalf("%v, %v", r, err)
		}
		return r
	}
	first := register(program, serveProgram(t, program))
	dead := register(program+1, netip.MustParseAddrPort("127.0.0.1:1"))
	successor := serveProgram(t, program+1)
	last := register(program+1, successor)

	if err := dead.Close(); err != nil {
		t.Error(err)
	}
	if addr, err := Lookup(t.Context(), "udp", "localhost", program+1, 1); err != nil || addr != successor {
		t.Errorf("after its predecessor closed: %v, %v", addr, err)
	}
	if err := first.Close(); err != nil {
		t.Error(err)
	}
	if err := last.Close(); err != nil {
		t.Errorf("closing after the portmapper: %v", err)
	}
	if r := register(program, successor); !strings.Contains(r.String(), "embedded") || r.Close() != nil {
		t.Errorf("starting again: %v", r)
	}
}
