// Nfs is an NFSv3 server that keeps its files in memory. It checks no
// permissions, and has no links or special files.
//
//	go run ./examples/nfs
//	mount -o vers=3,proto=tcp,port=2049,mountport=2049,mountproto=tcp,nolock 127.0.0.1:/ /mnt
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/oncrpc"
)

//go:generate go run ../../cmd/hapax-gen --out nfs3_gen.go nfs3.x

func main() {
	address := flag.String("listen", "127.0.0.1:2049", "serve NFS and MOUNT on this TCP `address`")
	cached := flag.Bool("cache", true, "answer a retried call with the first reply")
	flag.Parse()

	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	server := newServer(*cached)
	fmt.Println("listening on", listener.Addr())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, func() { server.Close() })
	if err := server.Serve(listener); ctx.Err() == nil {
		log.Print(err)
	}
}

func newServer(cached bool) *oncrpc.Server {
	fs := newFileSystem()
	nfs := fs.locked(NewNFSV3Handler(fs))
	if cached {
		// Run again, these would fail or undo a later call: a second MKDIR finds that the directory exists.
		nfs = drc.New(drc.Config{}).Wrap(nfs, SETATTR, WRITE, CREATE, MKDIR, REMOVE, RMDIR, RENAME)
	}
	server := new(oncrpc.Server)
	server.Handle(NFS_PROGRAM, NFS_V3, nfs)
	server.Handle(MOUNT_PROGRAM, MOUNT_V3, fs.locked(NewMountV3Handler(mounter{fs: fs})))
	return server
}
