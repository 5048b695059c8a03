package main

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestLxiToolsFindsAndQueriesIt(t *testing.T) {
	for _, portmapper := range []string{"embedded", "system"} {
		t.Run(portmapper, func(t *testing.T) {
			t.Parallel()
			testenv.Tool(t, "lxi")
			if testenv.Isolate(t) {
				findAndQuery(t, portmapper == "system")
			}
		})
	}
}

func findAndQuery(t *testing.T, systemPortmapper bool) {
	const host = "192.0.2.1"
	for _, command := range []string{
		"link add name lab type veth peer name lab-end",
		"address add " + host + "/24 broadcast + dev lab",
		"link set dev lab up",
		"link set dev lab-end up",
	} {
		testenv.Run(t, "ip", strings.Fields(command)...)
	}
	if systemPortmapper {
		testenv.Rpcbind(t)
	}
	listener, err := net.Listen("tcp", host+":0")
	testenv.Check(t, err)
	go serve(t.Context(), listener)
	holder := connect(t, listener.Addr(), false) // it is answered once the instrument is registered

	if from, port := discover(t); netip.AddrPortFrom(from, port).String() != listener.Addr().String() {
		t.Errorf("our own broadcast found %v, port %d", from, port)
	}

	// lxi listens for a second, which a busy machine may miss.
	const want = `Found "` + identity + `" on address ` + host
	var found string
	for try := 0; try < 10 && !strings.Contains(found, want); try++ {
		found = testenv.Run(t, "lxi", "discover")
	}
	if !strings.Contains(found, want) {
		t.Errorf("lxi discover printed:\n%s", found)
	}

	scpi := func(command string) string {
		return testenv.Run(t, "lxi", "scpi", "--timeout", "60", "--address", host, command)
	}
	scpi("VOLT 3.3")
	holder.want(NO_ERROR)(holder.DeviceLock(t.Context(), LockArgs{Link: holder.link}))
	scpi("VOLT 12") // refused, though lxi does not say so
	holder.rpc.Close()
	next := connect(t, listener.Addr(), true) // waits for the lock
	next.want(NO_ERROR)(next.DeviceUnlock(t.Context(), next.link))
	if got := scpi("VOLT?"); got != "3.3\n" {
		t.Errorf("VOLT? gave %q", got)
	}
}

// discover returns the first instrument that answers a broadcast.
func discover(t *testing.T) (host netip.Addr, port uint16) {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	var args xdr.Encoder
	for _, word := range []uint32{CORE, CORE_V1, 6, 0} { // 6 is TCP
		args.Uint32(word)
	}
	getPort := oncrpc.Request{Proc: oncrpc.Proc{Program: 100000, Version: 2, Procedure: 3}, Args: args.Bytes()}
	var dialer oncrpc.Dialer
	err := dialer.Broadcast(ctx, "192.0.2.255:111", &getPort, func(from netip.AddrPort, results []byte, err error) (more bool) {
		var d xdr.Decoder
		d.Reset(results)
		host, port = from.Addr(), uint16(d.Uint32())
		return err != nil || port == 0 // go on until a host has the program
	})
	testenv.Check(t, err)
	return host, port
}
