package callid

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"testing"

	"github.com/hapax-rpc/hapax/oncrpc"
)

type change = func(*oncrpc.Call)

func sample(changes ...change) *oncrpc.Call {
	call := &oncrpc.Call{
		XID:  7,
		Proc: oncrpc.Proc{Program: 100003, Version: 3, Procedure: 9},
		Cred: oncrpc.Cred{Flavor: oncrpc.AuthSys, UID: 1000, GID: 100},
		Peer: oncrpc.Peer{Transport: oncrpc.TCP, Addr: netip.MustParseAddrPort("192.0.2.1:700"), Conn: 1},
	}
	call.Args.Reset([]byte("args"))
	for _, change := range changes {
		change(call)
	}
	return call
}

func certificate(raw string, verified bool) change {
	return func(c *oncrpc.Call) {
		chain := []*x509.Certificate{{Raw: []byte(raw)}}
		c.Peer.TLS = &tls.ConnectionState{PeerCertificates: chain}
		if verified {
			c.Peer.TLS.VerifiedChains = [][]*x509.Certificate{chain}
		}
	}
}

func principal(name string) change { return func(c *oncrpc.Call) { c.Principal = name } }

func onUnix(conn uint64) change {
	return func(c *oncrpc.Call) { c.Peer = oncrpc.Peer{Transport: oncrpc.Unix, Conn: conn} }
}

func TestWhatMakesAnotherCall(t *testing.T) {
	seen := map[Digest]string{}
	for name, change := range map[string]change{
		"nothing":           func(*oncrpc.Call) {},
		"transport":         func(c *oncrpc.Call) { c.Peer.Transport = oncrpc.UDP },
		"host":              func(c *oncrpc.Call) { c.Peer.Addr = netip.MustParseAddrPort("192.0.2.2:700") },
		"port":              func(c *oncrpc.Call) { c.Peer.Addr = netip.MustParseAddrPort("192.0.2.1:701") },
		"zone":              func(c *oncrpc.Call) { c.Peer.Addr = netip.MustParseAddrPort("[fe80::1%eth0]:700") },
		"other zone":        func(c *oncrpc.Call) { c.Peer.Addr = netip.MustParseAddrPort("[fe80::1%eth1]:700") },
		"XID":               func(c *oncrpc.Call) { c.XID++ },
		"program":           func(c *oncrpc.Call) { c.Proc.Program++ },
		"version":           func(c *oncrpc.Call) { c.Proc.Version++ },
		"procedure":         func(c *oncrpc.Call) { c.Proc.Procedure++ },
		"arguments":         func(c *oncrpc.Call) { c.Args.Reset([]byte("argz")) },
		"flavor":            func(c *oncrpc.Call) { c.Cred.Flavor = oncrpc.AuthNone },
		"uid":               func(c *oncrpc.Call) { c.Cred.UID++ },
		"gid":               func(c *oncrpc.Call) { c.Cred.GID++ },
		"principal":         principal("ann@EXAMPLE"),
		"other principal":   principal("bob@EXAMPLE"),
		"certificate":       certificate("ann", true),
		"other certificate": certificate("bob", true),
		"unix socket":       onUnix(1),
		"other connection":  onUnix(2),
	} {
		digest := Stock(sample(change))
		if other, ok := seen[digest]; ok {
			t.Errorf("changing %s gives the same digest as changing %s", name, other)
		}
		seen[digest] = name
	}
}

// A restarted server numbers its connections from 1 again.
func TestAUnixConnectionOfAnotherProcessMakesAnotherCall(t *testing.T) {
	before := Stock(sample(onUnix(1)))
	process += " restarted"
	if Stock(sample(onUnix(1))) == before {
		t.Error("the digests are the same")
	}
}

func TestWhatMakesACopy(t *testing.T) {
	for name, change := range map[string]change{
		"connection":             func(c *oncrpc.Call) { c.Peer.Conn++ },
		"server":                 func(c *oncrpc.Call) { c.Peer.Local = netip.MustParseAddrPort("192.0.2.9:1") },
		"stamp":                  func(c *oncrpc.Call) { c.Cred.Stamp++ },
		"unverified certificate": certificate("ann", false),
	} {
		if Stock(sample(change)) != Stock(sample()) {
			t.Errorf("another %s makes another call", name)
		}
	}
	ann := principal("ann@EXAMPLE")
	if Stock(sample(ann)) != Stock(sample(ann, func(c *oncrpc.Call) { c.Cred = oncrpc.Cred{Flavor: 6} })) {
		t.Error("a principal does not stand for the flavor, uid and gid")
	}
}

// Stores hold these digests. A release that computes others would run their calls again.
func TestDigestsNeverChange(t *testing.T) {
	call := sample()
	got := fmt.Sprintf("%x %x %x", Stock(call), Content(call.Proc, []byte("args")), User(sample(principal("ann@EXAMPLE"), certificate("ann", true))))
	const want = "829ebd77084c98ae48f6d533eabd31dc 927c2835b03117c0342685cedcd7637e 5da8b039c0685ed5beaf6e52991e870d"
	if got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
