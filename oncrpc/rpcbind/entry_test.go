package rpcbind

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestUniversalAddresses(t *testing.T) {
	for _, c := range []struct{ netid, universal, want string }{
		{"tcp", "127.0.0.1.28.243", "127.0.0.1:7411"},
		{"udp", "0.0.0.0.255.255", "0.0.0.0:65535"},
		{"tcp6", "::.0.111", "[::]:111"},
		{"udp6", "2001:DB8:0:0:0:0:0:1.8.1", "[2001:db8::1]:2049"},
		{"tcp6", "::ffff:192.0.2.7.8.1", "[::ffff:192.0.2.7]:2049"},
		{"tcp", "::1.0.111", ""},
		{"tcp6", "127.0.0.1.0.111", ""},
		{"local", "127.0.0.1.0.111", ""},
		{"tcp", "127.0.0.1.256.1", ""},
		{"tcp", "127.0.0.1.+1.1", ""},
		{"tcp", "127.0.0.1", ""},
		{"tcp", "1.1", ""},
		{"tcp", "", ""},
	} {
		addr, ok := Entry{NetID: c.netid, Address: c.universal}.AddrPort()
		if ok != (c.want != "") || ok && addr.String() != c.want {
			t.Errorf("%s %q: got %v, %v; want %q", c.netid, c.universal, addr, ok, c.want)
		}
	}
}

func TestTranslate(t *testing.T) {
	for _, c := range []struct{ host, registered, want string }{
		{"192.0.2.1", "0.0.0.0", "192.0.2.1"},
		{"192.0.2.1", "192.0.2.9", "192.0.2.9"},
		{"192.0.2.1", "127.0.0.1", "192.0.2.1"}, // that machine's loopback is not ours
		{"192.0.2.1", "::1", ""},
		{"192.0.2.1", "::", ""},
		{"127.0.0.1", "127.0.0.2", "127.0.0.2"},
		{"127.0.0.1", "::", "::1"},
		{"::1", "0.0.0.0", "127.0.0.1"},
		{"fe80::1%eth0", "fe80::1", "fe80::1%eth0"},
	} {
		got, ok := translate(netip.AddrPortFrom(netip.MustParseAddr(c.registered), 1), netip.MustParseAddr(c.host))
		if ok != (c.want != "") || ok && got.Addr().String() != c.want {
			t.Errorf("%+v: got %v, %v", c, got, ok)
		}
	}
}

func FuzzUniversalAddress(f *testing.F) {
	f.Add("127.0.0.1.28.243")
	f.Add("::ffff:1.2.3.4.0.111")
	f.Fuzz(func(t *testing.T, text string) {
		addr, ok := parseUniversal(text)
		if !ok {
			return
		}
		again, ok := parseUniversal(UniversalAddress(addr))
		if !ok || again.Port() != addr.Port() || again.Addr().As16() != addr.Addr().As16() {
			t.Fatalf("%q is %v, but comes back as %v", text, addr, again)
		}
	})
}

func TestAWildcardOfTheOtherFamilyStays(t *testing.T) {
	peer := oncrpc.Peer{Local: netip.MustParseAddrPort("127.0.0.1:111")}
	if got := concrete(Entry{NetID: "tcp6", Address: "::.4.1"}, peer); got != "::.4.1" {
		t.Errorf("got %s", got)
	}
}

func TestAServiceWithAnUnknownNetworkIsRefused(t *testing.T) {
	s := Service{Versions: []uint32{1}, Addr: netip.MustParseAddrPort("127.0.0.1:1025"), Mode: ModeOff, Networks: []string{"tcp4"}}
	if _, err := Register(t.Context(), s); err == nil || !strings.Contains(err.Error(), `"tcp4"`) {
		t.Errorf("got %v", err)
	}
}
