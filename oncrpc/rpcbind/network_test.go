package rpcbind

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
	"github.com/hapax-rpc/hapax/xdr"
)

// onTwoSubnets is testenv.Isolate with two more interfaces, whose cables lead nowhere.
func onTwoSubnets(t *testing.T) bool {
	t.Parallel()
	if !testenv.Isolate(t) {
		return false
	}
	var script string
	for name, addresses := range map[string]string{"lab": "192.0.2.1/24 2001:db8::1/64 fe80::1/64", "office": "198.51.100.1/24"} {
		script += fmt.Sprintf("link add %s type veth peer name %[1]s-end\n", name)
		script += fmt.Sprintf("link set %s addrgenmode none up\nlink set %[1]s-end addrgenmode none up\n", name)
		for address := range strings.FieldsSeq(addresses) {
			option := "broadcast +"
			if strings.Contains(address, ":") {
				option = "nodad"
			}
			script += fmt.Sprintf("address add %s %s dev %s\n", address, option, name)
		}
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(script)
	if out, err := ip.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return true
}

// serveAt serves version 1 of program at address, until the test ends.
func serveAt(t *testing.T, address string) netip.AddrPort {
	t.Helper()
	listener, packets, err := oncrpc.Listen(address)
	if err != nil {
		t.Fatal(err)
	}
	server := new(oncrpc.Server)
	server.Handle(program, 1, failing(nil))
	go server.Serve(listener)
	go server.ServePacket(packets)
	t.Cleanup(func() { server.Close(); listener.Close(); packets.Close() })
	return netip.MustParseAddrPort(address)
}

func registerAt(t *testing.T, mode Mode, addr netip.AddrPort, networks ...string) *Registration {
	t.Helper()
	r, err := Register(t.Context(), Service{Program: program, Versions: []uint32{1}, Addr: addr, Mode: mode, Networks: networks})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	return r
}

func startRpcbind(t *testing.T) {
	t.Helper()
	if err := os.MkdirAll("/run/rpcbind", 0o755); err != nil {
		t.Fatal(err)
	}
	rpcbind := exec.Command(testenv.Tool(t, "rpcbind"), "-f")
	if err := rpcbind.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { rpcbind.Process.Kill(); rpcbind.Wait() })
	for range 600 {
		if exec.Command(testenv.Tool(t, "rpcinfo"), "-t", "127.0.0.1", "100000", "4").Run() == nil {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
	t.Fatal("rpcbind did not start")
}

func TestAnAddressThatCannotBeReachedGivesWay(t *testing.T) {
	if !onTwoSubnets(t) {
		return
	}
	serveAt(t, "127.0.0.1:1025")
	serveAt(t, "192.0.2.1:1026")
	serveAt(t, "127.0.0.1:1026")
	run, wait := together(t)
	defer wait()
	for listed, want := range map[string]string{
		"172.17.0.2.4.1": "127.0.0.1:1025", // no route
		"192.0.2.9.4.1":  "127.0.0.1:1025", // silence
		"192.0.2.1.4.1":  "127.0.0.1:1025", // a refusal
		"fe80::9.4.1":    "127.0.0.1:1025", // no zone
		"192.0.2.1.4.2":  "192.0.2.1:1026", // it is reached
		"192.0.2.1.4.3":  "192.0.2.1:1027", // the server is down at both
	} {
		for _, network := range []string{"tcp", "udp"} {
			run(listed, func(t *testing.T) { expectLookup(t, network, mockPortmapper(t, saying(listed), nil), want) })
		}
	}
}

func TestZonesAreKept(t *testing.T) {
	if !onTwoSubnets(t) {
		return
	}
	registerAt(t, ModeEmbedded, serveAt(t, "[fe80::1%lab]:1025"))
	for _, host := range []string{"fe80::1%lab", "[fe80::1%lab]", "[fe80::1%lab]:111"} {
		expectLookup(t, "tcp", host, "[fe80::1%lab]:1025")
		expectLookup(t, "udp", host, "[fe80::1%lab]:1025")
	}
	rival := Service{Program: program, Versions: []uint32{1}, Addr: netip.MustParseAddrPort("[::1]:1026"), Mode: ModeSystem}
	if _, err := Register(t.Context(), rival); err == nil || !strings.Contains(err.Error(), "live server") {
		t.Errorf("a rival: %v", err)
	}
}

func TestOnlyServedTransportsAreRegistered(t *testing.T) {
	for _, mode := range []Mode{ModeEmbedded, ModeSystem} {
		t.Run(string(mode), func(t *testing.T) {
			if !onTwoSubnets(t) {
				return
			}
			expect := func(want ...string) {
				t.Helper()
				out, err := exec.Command(testenv.Tool(t, "rpcinfo"), "-p", "127.0.0.1").CombinedOutput()
				var got []string
				for line := range strings.Lines(string(out)) {
					if fields := strings.Fields(line); fields[0] == fmt.Sprint(program) {
						got = append(got, fields[2]+" "+fields[3])
					}
				}
				if err != nil || !slices.Equal(got, want) {
					t.Errorf("want %q; %v\n%s", want, err, out)
				}
			}
			if mode == ModeSystem {
				startRpcbind(t)
				registerAt(t, mode, netip.MustParseAddrPort("127.0.0.1:1")) // a dead predecessor, on both
			}
			registerAt(t, mode, netip.MustParseAddrPort("127.0.0.1:1025"), "udp") // which does not serve yet
			expect("udp 1025")
			tcp := registerAt(t, ModeSystem, netip.MustParseAddrPort("127.0.0.1:1026"), "tcp")
			expect("udp 1025", "tcp 1026")
			tcp.Close()
			expect("udp 1025")
		})
	}
}

// askPort sends a GETPORT as lxi-tools does, and returns who answered.
func askPort(t *testing.T, from, to string, patience time.Duration) (netip.AddrPort, error) {
	t.Helper()
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.ParseIP(from)})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	call, _ := binary.Append(nil, binary.BigEndian, []uint32{1, 0, 2, prot.PROGRAM, 2, 3, 0, 0, 0, 0, program, 1, 6, 0})
	if _, err := conn.WriteToUDPAddrPort(call, netip.MustParseAddrPort(to+":111")); err != nil {
		t.Fatal(err)
	}
	conn.SetDeadline(time.Now().Add(patience))
	reply := make([]byte, 28)
	_, sender, err := conn.ReadFromUDPAddrPort(reply)
	return netip.AddrPortFrom(sender.Addr(), uint16(binary.BigEndian.Uint32(reply[24:]))), err
}

func TestOneAddressHearsItsOwnSubnet(t *testing.T) {
	if !onTwoSubnets(t) {
		return
	}
	addr := netip.MustParseAddrPort("192.0.2.1:1025")
	registerAt(t, ModeEmbedded, addr, "tcp")
	for _, to := range []string{"192.0.2.255", "255.255.255.255"} {
		if got, err := askPort(t, "192.0.2.1", to, time.Minute); got != addr {
			t.Errorf("to %s: %v, %v", to, got, err)
		}
	}
	for _, to := range []string{"192.0.2.255", "255.255.255.255", "198.51.100.255"} {
		if got, err := askPort(t, "198.51.100.1", to, 200*time.Millisecond); err == nil {
			t.Errorf("from another subnet to %s: %v answered", to, got)
		}
	}
}

func TestRpcinfoBroadcast(t *testing.T) {
	for address, want := range map[string]string{
		"192.0.2.1:1025":     "192.0.2.1.4.1",
		"0.0.0.0:1025":       "198.51.100.1.4.1",
		"[2001:db8::1]:1025": "2001:db8::1.4.1",
		"[::]:1025":          "fe80::1.4.1",
	} {
		t.Run(address, func(t *testing.T) {
			if !onTwoSubnets(t) {
				return
			}
			registerAt(t, ModeEmbedded, netip.MustParseAddrPort(address))
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			rpcinfo := exec.CommandContext(ctx, testenv.Tool(t, "stdbuf"), "-oL", testenv.Tool(t, "rpcinfo"), "-b", fmt.Sprint(program), "1")
			stdout, _ := rpcinfo.StdoutPipe()
			if err := rpcinfo.Start(); err != nil {
				t.Fatal(err)
			}
			defer rpcinfo.Wait()
			defer cancel() // it would go on asking for half a minute
			for lines := bufio.NewScanner(stdout); lines.Scan(); {
				if strings.HasPrefix(lines.Text(), want+"\t") {
					return
				}
				t.Log(lines.Text())
			}
			t.Errorf("rpcinfo did not find %s", want)
		})
	}
}

func TestDiscover(t *testing.T) {
	for _, mode := range []Mode{ModeEmbedded, ModeSystem} {
		t.Run(string(mode), func(t *testing.T) {
			if !onTwoSubnets(t) {
				return
			}
			if mode == ModeSystem {
				startRpcbind(t)
			}
			registerAt(t, mode, netip.MustParseAddrPort("[::]:1025"))
			var all sync.WaitGroup
			for address, want := range map[string]string{
				"":                    "[{tcp 192.0.2.1:1025} {udp 192.0.2.1:1025} {tcp 198.51.100.1:1025} {udp 198.51.100.1:1025}]",
				"192.0.2.255:111":     "[{tcp 192.0.2.1:1025} {udp 192.0.2.1:1025}]",
				"ff02::202%lab":       "[{tcp [fe80::1%lab]:1025} {udp [fe80::1%lab]:1025}]",
				"198.51.100.255:1111": "[]",
			} {
				if mode == ModeSystem && strings.HasPrefix(address, "ff02") {
					continue // rpcbind 1.2.6 does not join the group
				}
				all.Go(func() { expectDiscovery(t, address, program, want) })
			}
			all.Go(func() { expectDiscovery(t, "", program+1, "[]") })
			all.Wait()
			if _, err := Discover(t.Context(), "203.0.113.255", program, 1); !errors.Is(err, oncrpc.ErrNotSent) {
				t.Errorf("with no route: %v", err)
			}
		})
	}
}

// expectDiscovery listens for longer each time, since a busy machine answers late.
func expectDiscovery(t *testing.T, address string, number uint32, want string) {
	var got string
	for wait := 250 * time.Millisecond; got != want && wait < 10*time.Second; wait *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		found, err := Discover(ctx, address, number, 1)
		cancel()
		got = fmt.Sprint(found)
		if err != nil {
			got = err.Error()
		}
	}
	if got != want {
		t.Errorf("at %q: got %s, want %s", address, got, want)
	}
}

func TestCallItIsNoAmplifier(t *testing.T) {
	var p portmapper
	p.table.set(Entry{program, 1, "udp", "0.0.0.0.4.1", ""})
	p.table.set(Entry{program, 1, "udp6", "::.4.1", ""})
	p.table.set(Entry{program, 2, "tcp", "0.0.0.0.4.1", ""})
	handler := p.guard(prot.NewV4Handler(&p))
	const short, long = "192.0.2.1:111", "[2001:db8:1111:2222:3333:4444:5555:6666]:111"
	for _, c := range []struct {
		name, called string
		args         prot.ForwardArgs
		cut          int
		want         error
	}{
		{"a ping", short, prot.ForwardArgs{ProgramNumber: program, VersionNumber: 1}, 0, nil},
		{"another procedure", short, prot.ForwardArgs{ProgramNumber: program, VersionNumber: 1, ProcedureNumber: 1}, 0, oncrpc.ErrDrop},
		{"a version not on UDP", short, prot.ForwardArgs{ProgramNumber: program, VersionNumber: 2}, 0, oncrpc.ErrDrop},
		{"another program", short, prot.ForwardArgs{ProgramNumber: program + 1, VersionNumber: 1}, 0, oncrpc.ErrDrop},
		{"garbage", short, prot.ForwardArgs{ProgramNumber: program, VersionNumber: 1}, 4, oncrpc.ErrDrop},
		{"a reply larger than the call", long, prot.ForwardArgs{ProgramNumber: program, VersionNumber: 1}, 0, oncrpc.ErrDrop},
		{"a call as large", long, prot.ForwardArgs{ProgramNumber: program, VersionNumber: 1, Args: make([]byte, 20)}, 0, nil},
	} {
		addr := netip.MustParseAddrPort(c.called)
		call := &oncrpc.Call{Proc: oncrpc.Proc{Version: 4, Procedure: prot.CALL_IT}, Peer: oncrpc.Peer{Transport: oncrpc.UDP, Addr: addr, Local: addr}}
		args, _ := xdr.Append(nil, &c.args)
		call.Args.Reset(args[:len(args)-c.cut])
		if err := handler.ServeRPC(t.Context(), call); !errors.Is(err, c.want) {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}
