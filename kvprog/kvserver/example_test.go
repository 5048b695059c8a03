package kvserver_test

import (
	"context"
	"fmt"
	"log"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A clerk sends one APPEND three times, and it runs once.
func Example() {
	kv, err := kvserver.Open(kvserver.Config{Cache: drc.New(drc.Config{})}) // with a Dir, on disk
	if err != nil {
		log.Fatal(err)
	}
	defer kv.Close()

	server := &oncrpc.Server{Quick: true}
	defer server.Close()
	kv.Register(server)
	listener, packets, err := oncrpc.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go server.Serve(listener)
	go server.ServePacket(packets)

	ctx := context.Background()
	client, err := oncrpc.Dial(ctx, "tcp", listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	write := kvprog.KVClerkWriteArgs{
		Clerk: kvprog.KVClerk{ID: 42, Seq: 1},
		Write: kvprog.KVWrite{Op: kvprog.KV_OP_APPEND, Append: kvprog.KVPair{Key: "log", Value: []byte("x")}},
	}
	for range 3 {
		result, err := kvprog.NewKVV2Client(client).KVClerkWrite(ctx, write)
		fmt.Println(result.Status, "at revision", result.Entry.Revision, err)
	}
	// Output:
	// KV_OK at revision 1 <nil>
	// KV_OK at revision 1 <nil>
	// KV_OK at revision 1 <nil>
}

// Each of three machines runs this, with its own name.
func ExampleCluster() {
	cluster := kvserver.Cluster{Addresses: map[string]string{
		"a": "192.0.2.1:7511", "b": "192.0.2.2:7511", "c": "192.0.2.3:7511",
	}}
	server, err := kvserver.Open(kvserver.Config{Dir: "/var/lib/hapax", Node: "a", Cluster: cluster})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rpc := &oncrpc.Server{Quick: true}
	server.Register(rpc)
	log.Print(rpc.ListenAndServe("192.0.2.1:7411"))
}
