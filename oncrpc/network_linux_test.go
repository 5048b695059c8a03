package oncrpc_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// command changes the namespaces of a test that has its own.
func command(t *testing.T, name string, args ...string) {
	t.Helper()
	if out, err := exec.Command(testenv.Tool(t, name), args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", name, err, out)
	}
}

// counting is a server whose version 3 counts its runs and says which port called.
func counting(t *testing.T, address string, runs *atomic.Int32, ports chan<- uint16) *rig {
	r := newRig(t, &oncrpc.Server{})
	r.Handle(program, 3, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		if call.Proc.Procedure != 0 {
			runs.Add(1)
			ports <- call.Peer.Addr.Port()
		}
		return nil
	}))
	return r.listen(address)
}

var counted = oncrpc.Proc{Program: program, Version: 3, Procedure: 1}

// nameBothAddresses makes both.test the name of loopback, in IPv6 and in IPv4.
func nameBothAddresses(t *testing.T) {
	hosts := filepath.Join(t.TempDir(), "hosts")
	must(t, os.WriteFile(hosts, []byte("::1 both.test\n127.0.0.1 both.test\n"), 0o644))
	command(t, "mount", "--bind", hosts, "/etc/hosts")
}

func TestTheRefusalOfOneDatagramSaysNothingOfAnEarlierOne(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	nameBothAddresses(t)
	server, err := net.ListenPacket("udp", ":2001")
	must(t, err)
	c := (&oncrpc.Dialer{Resend: oncrpc.ResendNever}).NewClient("udp", "both.test:2001")
	defer c.Close()
	taken := expectEcho(bounded(t), c, "")
	_, _, err = server.ReadFrom(make([]byte, 100))
	must(t, err)
	server.Close()
	<-expectEcho(bounded(t), c, "")
	if err := <-taken; !errors.Is(err, oncrpc.ErrUnanswered) {
		t.Errorf("the call that the server took got %v", err)
	}
}

func TestUDPTriesEveryAddressOfAName(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	nameBothAddresses(t)
	call := func(port string) error {
		c := new(oncrpc.Dialer).NewClient("udp", "both.test:"+port)
		defer c.Close()
		return c.Call(bounded(t), counted, nil, nil)
	}
	var runs atomic.Int32
	for port, address := range map[string]string{"2001": "127.0.0.1:2001", "2002": "[::1]:2002"} {
		counting(t, address, &runs, make(chan uint16, 100))
		must(t, call(port))
	}
	for port, addresses := range map[string][2]string{"2003": {"127.0.0.1:2003", "[::1]:2003"}, "2004": {"[::1]:2004", "127.0.0.1:2004"}} {
		counting(t, addresses[0], &runs, make(chan uint16, 100))
		silent, err := net.ListenPacket("udp", addresses[1])
		must(t, err)
		defer silent.Close()
		must(t, call(port))
	}
	if err := call("2005"); !errors.Is(err, oncrpc.ErrNotSent) || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with nothing at either address, got %v", err)
	}
}

func TestAReplyFromAnotherAddress(t *testing.T) {
	called, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	defer called.Close()
	other, err := net.ListenPacket("udp", "127.0.0.2:0")
	must(t, err)
	defer other.Close()
	for anySource, want := range map[bool]string{false: "called", true: "other"} {
		c := (&oncrpc.Dialer{AnySource: anySource, Resend: oncrpc.ResendNever}).NewClient("udp", called.LocalAddr().String())
		defer c.Close()
		done, call := expectEcho(bounded(t), c, want), make([]byte, 100)
		_, client, err := called.ReadFrom(call)
		must(t, err)
		other.WriteTo(replyTo(call, "other"), client)
		called.WriteTo(replyTo(call, "called"), client)
		must(t, <-done)
	}
}

func TestABroadcastIsNotSentWithoutItsAuthentication(t *testing.T) {
	listener, err := net.ListenPacket("udp4", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	dialer := oncrpc.Dialer{NewAuth: func(string) oncrpc.ClientAuth { return oncrpc.ClientAuth{} }}
	err = dialer.Broadcast(bounded(t), listener.LocalAddr().String(), &oncrpc.Request{Proc: counted, OneWay: true}, nil)
	if !errors.Is(err, oncrpc.ErrNotSent) {
		t.Errorf("got %v", err)
	}
}

func TestABroadcastReportsEachSenderOnce(t *testing.T) {
	if !testenv.Isolate(t) {
		return
	}
	listener, err := net.ListenPacket("udp4", "0.0.0.0:2001")
	must(t, err)
	defer listener.Close()
	var heard []string
	done := inBackground(func() error {
		return new(oncrpc.Dialer).Broadcast(bounded(t), "127.255.255.255:2001", &oncrpc.Request{Proc: counted},
			func(from netip.AddrPort, results []byte, err error) bool {
				heard = append(heard, from.Addr().String()+" "+string(results[4:]))
				return len(heard) < 2
			})
	})
	call := make([]byte, 100)
	var client net.Addr
	for range 2 { // the first copy is lost
		_, client, err = listener.ReadFrom(call)
		must(t, err)
	}
	for _, host := range []string{"127.0.0.2", "127.0.0.3"} {
		server, err := net.ListenPacket("udp", host+":0")
		must(t, err)
		server.WriteTo(replyTo(zeros[:4], "late"), client)
		server.WriteTo(replyTo(call, "here"), client)
		server.WriteTo(replyTo(call, "copy"), client)
		server.Close()
	}
	if err := <-done; err != nil || !slices.Equal(heard, []string{"127.0.0.2 here", "127.0.0.3 here"}) {
		t.Errorf("heard %q, %v", heard, err)
	}
}

func TestLongASlowServerIsNotTakenForADeadOne(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	c, accept := impostor(t, oncrpc.Dialer{DeadAfter: time.Second})
	large := strings.Repeat("x", 1<<20)
	var calls []chan error
	for range 16 { // more than the kernel takes, so that its window closes
		calls = append(calls, inBackground(func() error { _, err := echo(bounded(t), c, procEcho, large); return err }))
	}
	server := accept()
	time.Sleep(7 * time.Second)
	for range calls {
		server.send(replyTo(server.receive(), ""))
	}
	for _, done := range calls {
		must(t, <-done)
	}
	if stats := c.Stats(); stats.Redials+stats.Retransmissions > 0 {
		t.Errorf("got %+v", stats)
	}
}
