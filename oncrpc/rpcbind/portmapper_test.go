package rpcbind

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
	"github.com/hapax-rpc/hapax/xdr"
)

const program = 0x20000001

// serve runs server on a free port, and returns the address.
func serve(t *testing.T, server *oncrpc.Server) netip.AddrPort {
	t.Helper()
	listener, packets, err := oncrpc.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go server.Serve(listener)
	go server.ServePacket(packets)
	t.Cleanup(func() { server.Close(); listener.Close(); packets.Close() })
	return listener.Addr().(*net.TCPAddr).AddrPort()
}

func dial(t *testing.T, network, address string) *Client {
	t.Helper()
	c, err := Dial(t.Context(), network, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func TestEachVersionOverEachTransport(t *testing.T) {
	for version := uint32(2); version <= 4; version++ {
		for _, network := range []string{"tcp", "udp"} {
			t.Run(fmt.Sprint(network, version), func(t *testing.T) {
				ctx, c := t.Context(), dial(t, network, serve(t, &newEmbedded(Service{}).server).String())
				c.Version = version
				expect := func(what string, want bool, change func(context.Context, Entry) (bool, error), e Entry) {
					t.Helper()
					if got, err := change(ctx, e); got != want || err != nil {
						t.Errorf("%s: got %v, %v", what, got, err)
					}
				}
				first := Entry{program, 1, network, "0.0.0.0.4.1", "me"}
				expect("a new entry", true, c.Set, first)
				expect("the same again", true, c.Set, first)
				expect("another address", false, c.Set, Entry{program, 1, network, "0.0.0.0.4.9", "me"})
				expect("another version", true, c.Set, Entry{program, 2, network, "0.0.0.0.4.2", "me"})
				expect("the portmapper's own number", false, c.Set, Entry{prot.PROGRAM, 9, network, "0.0.0.0.4.2", "me"})

				for asked, want := range map[uint32]string{1: "127.0.0.1:1025", 2: "127.0.0.1:1026", 7: "127.0.0.1:1025"} {
					if addr, err := c.Lookup(ctx, program, asked); err != nil || addr.String() != want {
						t.Errorf("version %d: got %v, %v; want %s", asked, addr, err, want)
					}
				}
				if _, err := c.Lookup(ctx, program+1, 1); !errors.Is(err, ErrNotRegistered) {
					t.Errorf("another program: %v", err)
				}

				expect("removal", true, c.Unset, Entry{Program: program, Version: 2})
				expect("removal again", false, c.Unset, Entry{Program: program, Version: 2})
				first.Owner = unknownOwner
				if version == 2 {
					first.Owner = ""
				}
				if all, err := c.Dump(ctx); err != nil || !slices.Equal(all, []Entry{first}) {
					t.Errorf("dump: %v, %v", all, err)
				}
			})
		}
	}
}

func TestClientFallsBackToVersion2(t *testing.T) {
	var p portmapper
	var server oncrpc.Server
	p.table.set(Entry{program, 1, "udp", "0.0.0.0.4.1", ""})
	server.Handle(prot.PROGRAM, prot.V2, prot.NewV2Handler(&p))
	address := serve(t, &server).String()
	if addr, err := Lookup(t.Context(), "udp", address, program, 1); err != nil || addr.String() != "127.0.0.1:1025" {
		t.Errorf("over UDP: %v, %v", addr, err)
	}
	if _, err := Lookup(t.Context(), "tcp", address, program, 1); !errors.Is(err, ErrNotRegistered) {
		t.Errorf("over TCP: %v", err)
	}
}

func TestAddressesDependOnHowTheCallCame(t *testing.T) {
	var p portmapper
	p.table.set(Entry{program, 1, "udp", "0.0.0.0.4.1", ""})
	p.table.set(Entry{program, 1, "tcp", "192.0.2.7.4.2", ""})
	p.table.set(Entry{program, 1, "tcp6", "::.4.3", ""})
	for _, c := range []struct {
		transport oncrpc.Transport
		called    string
		want      prot.Universal
		listed    int
	}{
		{oncrpc.UDP, "192.0.2.1:111", "192.0.2.1.4.1", 2},
		{oncrpc.UDP, "[::ffff:192.0.2.1]:111", "192.0.2.1.4.1", 2},
		{oncrpc.TCP, "192.0.2.1:111", "192.0.2.7.4.2", 2},
		{oncrpc.TCP, "[2001:db8::1]:111", "2001:db8::1.4.3", 1},
		{oncrpc.UDP, "[2001:db8::1]:111", "", 1},
	} {
		addr := netip.MustParseAddrPort(c.called)
		call := &oncrpc.Call{Proc: oncrpc.Proc{Version: 4}, Peer: oncrpc.Peer{Transport: c.transport, Addr: addr, Local: addr}}
		same, other := prot.Binding{ProgramNumber: program, VersionNumber: 1, Netid: "ignored"}, prot.Binding{ProgramNumber: program}
		loose, _ := p.GetAddr(t.Context(), call, other)
		exact, _ := p.GetVersAddr(t.Context(), call, same)
		missed, _ := p.GetVersAddr(t.Context(), call, other)
		list, _ := p.GetAddrList(t.Context(), call, same)
		listed := 0
		for n := list.Head; n != nil; n = n.Next {
			listed++
		}
		if loose != c.want || exact != c.want || missed != "" || listed != c.listed {
			t.Errorf("%+v: GETADDR %q, GETVERSADDR %q and %q, GETADDRLIST %d", c, loose, exact, missed, listed)
		}
	}
}

func TestWhatStrangersMayCall(t *testing.T) {
	var p portmapper
	handler := p.guard(oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error { return nil }))
	for _, c := range []struct {
		from      string
		transport oncrpc.Transport
		procedure uint32
		want      error
	}{
		{"192.0.2.1:1", oncrpc.TCP, prot.SET, oncrpc.ErrAuthTooWeak},
		{"192.0.2.1:1", oncrpc.UDP, prot.UNSET, oncrpc.ErrAuthTooWeak},
		{"192.0.2.1:1", oncrpc.UDP, prot.DUMP, oncrpc.ErrAuthTooWeak},
		{"192.0.2.1:1", oncrpc.UDP, prot.GET_STAT, oncrpc.ErrAuthTooWeak},
		{"192.0.2.1:1", oncrpc.TCP, prot.DUMP, nil},
		{"192.0.2.1:1", oncrpc.UDP, prot.GET_ADDR, nil},
		{"[::1]:1", oncrpc.UDP, prot.SET, nil},
		{"127.0.0.1:1", oncrpc.TCP, prot.CALL_IT, oncrpc.ErrDrop},
		{"127.0.0.1:1", oncrpc.UDP, 1<<32 - 1, nil},
	} {
		call := &oncrpc.Call{
			Proc: oncrpc.Proc{Program: prot.PROGRAM, Version: 4, Procedure: c.procedure},
			Peer: oncrpc.Peer{Transport: c.transport, Addr: netip.MustParseAddrPort(c.from)},
		}
		if err := handler.ServeRPC(t.Context(), call); !errors.Is(err, c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestOnlyOwnersRemoveEntries(t *testing.T) {
	overUDP := func(from string) oncrpc.Peer {
		return oncrpc.Peer{Transport: oncrpc.UDP, Addr: netip.MustParseAddrPort(from)}
	}
	asUser := func(uid uint32) oncrpc.Peer {
		return oncrpc.Peer{Transport: oncrpc.Unix, Addr: userConn{uid: uid}.RemoteAddr().(*net.TCPAddr).AddrPort()}
	}
	for i, c := range []struct {
		setter, remover oncrpc.Peer
		removed         bool
	}{
		{asUser(1000), asUser(1000), true},
		{asUser(1000), asUser(1001), false},
		{asUser(1000), asUser(0), true},
		{asUser(0), overUDP("127.0.0.1:1024"), false},
		{asUser(0), overUDP("127.0.0.1:1023"), true},
		{asUser(0), oncrpc.Peer{Transport: oncrpc.Unix}, false},
	} {
		var p portmapper
		claim := Entry{program, 1, "local", "/a", superuser}.binding()
		p.Set(t.Context(), &oncrpc.Call{Proc: oncrpc.Proc{Version: 4}, Peer: c.setter}, claim)
		if removed, _ := p.Unset(t.Context(), &oncrpc.Call{Proc: oncrpc.Proc{Version: 4}, Peer: c.remover}, claim); removed != c.removed {
			t.Errorf("case %d: removed is %v", i, removed)
		}
	}
}

func TestTableIsBounded(t *testing.T) {
	var table table
	for _, e := range []Entry{
		{program, 1, "tcp", "nowhere", ""},
		{program, 1, "tcp", "0.0.0.0.0.0", ""},
		{program, 1, "", "/a", ""},
		{program, 1, "local", "", ""},
		{program, 1, "local", "/a", strings.Repeat("x", maxText+1)},
	} {
		if table.set(e) {
			t.Errorf("took %+v", e)
		}
	}
	for version := range uint32(maxEntries + 1) {
		if taken := table.set(Entry{program, version, "local", "/a", ""}); taken != (version < maxEntries) {
			t.Fatalf("entry %d: taken is %v", version, taken)
		}
	}
	if !table.unset(program, 0, "", superuser) || !table.set(Entry{program + 1, 1, "local", "/a", ""}) {
		t.Error("a removal made no room")
	}
}

func TestStatisticsFitADatagram(t *testing.T) {
	var c counters
	for i := range uint32(3000) {
		c.lookedUp(2+i%3, Entry{Program: i / 6, NetID: netidLocal}, i%2 == 0)
	}
	stats := c.snapshot()
	c.lookedUp(2, Entry{NetID: netidLocal}, true)
	if first := stats.Versions[0].Lookups; first.Found != 1 || first.Missed != 1 {
		t.Errorf("the first look-up: %+v", first)
	}
	if b, err := xdr.Append(nil, &stats); err != nil || len(b) > oncrpc.DefaultMaxDatagramReply-24 {
		t.Errorf("%d bytes, %v", len(b), err)
	}
}

func TestUnixSocketReplacesOnlyADeadOne(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the temporary directory's path may be too long for a socket")
	}
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	p := newEmbedded(Service{})
	defer p.close()
	if p.listenUnix(path) == nil {
		t.Fatal("took the place of a live socket")
	}
	listener.SetUnlinkOnClose(false)
	listener.Close()
	if err := p.listenUnix(path); err != nil {
		t.Fatal(err)
	}
	p.start()
	c := dial(t, "unix", path)
	all, err := c.Dump(t.Context())
	if err != nil || len(all) != 2 || c.Ping(t.Context(), all[0]) != nil {
		t.Errorf("dump: %v, %v", all, err)
	}
	if removed, err := c.Unset(t.Context(), all[0]); removed || err != nil {
		t.Errorf("removing the portmapper's own entry: %v, %v", removed, err)
	}
	c.Set(t.Context(), Entry{program, 1, "local", "/a", "liar"})
	if e, _ := p.table.find(program, 1, "local"); e.Owner != ownerName(os.Geteuid()) {
		t.Errorf("the owner is %q", e.Owner)
	}
	p.close()
	if _, err := os.Lstat(path); err == nil {
		t.Error("the socket outlived the portmapper")
	}
}
