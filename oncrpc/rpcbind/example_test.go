package rpcbind_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
)

func ExampleRegister() {
	registration, err := rpcbind.Register(context.Background(), rpcbind.Service{
		Program:  0x20000001,
		Versions: []uint32{1},
		Addr:     netip.MustParseAddrPort("127.0.0.1:7000"),
		Mode:     rpcbind.ModeOff, // leave this out to use or start a portmapper
	})
	if err != nil {
		log.Fatal(err)
	}
	defer registration.Close()
	fmt.Println(registration)
	// Output: not registered with a portmapper; to find this server, run: rpcinfo -a 127.0.0.1.27.88 -T tcp 536870913
}

func ExampleLookup() {
	ctx := context.Background()
	addr, err := rpcbind.Lookup(ctx, "tcp", "localhost", 0x20000001, 1)
	if err != nil {
		log.Fatal(err)
	}
	client, err := oncrpc.Dial(ctx, "tcp", addr.String())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
}

func ExampleDiscover() {
	const instruments = 0x0607AF // VXI-11
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	found, err := rpcbind.Discover(ctx, "192.0.2.255", instruments, 1)
	if err != nil {
		log.Fatal(err)
	}
	for _, server := range found {
		fmt.Println(server.Network, server.Addr)
	}
}
