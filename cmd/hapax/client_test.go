package main

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestAServerWithOlderVersionsGetsAHintOfTheScheme(t *testing.T) {
	for version, want := range map[uint32]string{kvprog.KV_V1: "try --scheme drc", kvprog.KV_V2: "try --scheme clerk"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		var server oncrpc.Server
		defer server.Close()
		server.Handle(kvprog.KV_PROG, version, kvprog.NewKVV1Handler(kvprog.UnimplementedKVV1Server{}))
		go server.Serve(listener)
		for _, line := range []string{"get k", "put k v"} {
			root := newRoot()
			root.SetArgs(append(strings.Fields(line), "--server", listener.Addr().String()))
			var said strings.Builder
			if status := report(&said, root.ExecuteContext(t.Context())); status != exitFailed || !strings.Contains(said.String(), want) {
				t.Errorf("%s, with version %d: status %d, %s", line, version, status, &said)
			}
		}
	}
}

func TestCallTakesAReplyFromAnotherAddressOnlyWhenAsked(t *testing.T) {
	var sockets [2]net.PacketConn
	for i := range sockets {
		var err error
		sockets[i], err = net.ListenPacket("udp", "127.0.0.1:0")
		check(t, err)
		defer sockets[i].Close()
	}
	go func() {
		call := make([]byte, 100)
		for {
			_, client, err := sockets[0].ReadFrom(call)
			if err != nil {
				return
			}
			sockets[1].WriteTo(append(call[:4], words(1, 0, 0, 0, 0)...), client)
		}
	}()
	for flags, want := range map[string]int{"--any-source --timeout 1m": exitDone, "--timeout 1s": exitUnknown} {
		root := newRoot()
		root.SetOut(io.Discard)
		root.SetErr(io.Discard)
		root.SetArgs(strings.Fields("call --spec ../../kvprog/kv.x --udp KV_NULL " + flags + " --server " + sockets[0].LocalAddr().String()))
		if err := root.ExecuteContext(t.Context()); report(io.Discard, err) != want {
			t.Errorf("with %s: %v", flags, err)
		}
	}
}
