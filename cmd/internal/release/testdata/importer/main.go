// Importer is another module's program that uses every part of the library
// that promises to be light.
package main

import (
	"fmt"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func main() {
	var server oncrpc.Server
	server.Handle(kvprog.KV_PROG, kvprog.KV_V1, drc.New(drc.Config{}).Wrap(kvprog.NewKVV1Handler(nil), kvprog.KV_PUT))

	client, err := kvprog.NewClient("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer client.Close()

	status := kvprog.KV_UNKNOWN
	if err := xdr.Unmarshal(make([]byte, 4), &status); err != nil {
		panic(err)
	}
	fmt.Println(status)
}
