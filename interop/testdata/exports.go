// Exports lists the exports of this machine's NFS server, over udp or tcp.
// It needs the code that hapax gen makes of mount.x beside it.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
)

func main() {
	ctx, network := context.Background(), os.Args[1]
	addr, err := rpcbind.Lookup(ctx, network, "127.0.0.1", MOUNTPROG, MOUNTVERS)
	if err != nil {
		log.Fatal(err)
	}
	client, err := oncrpc.Dial(ctx, network, addr.String())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	list, err := NewMountversClient(client).MountprocExport(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for export := list; export != nil; export = export.ExNext {
		fmt.Println(export.ExDir)
	}
}
