package oncrpc_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"strings"
	"sync"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

const blockSize = 1 << 20

var (
	blocks             = sync.Pool{New: func() any { return new([blockSize]byte) }}
	disk   io.ReaderAt = strings.NewReader(strings.Repeat("x", blockSize))
)

func readBlock(_ context.Context, call *oncrpc.Call) error {
	if !call.Detach() || !call.Reserve(blockSize) {
		return oncrpc.ErrDrop
	}
	block := blocks.Get().(*[blockSize]byte)
	call.Lend(block[:], func() { blocks.Put(block) })
	if _, err := disk.ReadAt(block[:], 0); err != nil {
		return err
	}
	call.Reply.Opaque(block[:], blockSize)
	return nil
}

// A handler of a quick server waits for the disk, and sends a megabyte without copying it.
func ExampleCall_Lend() {
	server := oncrpc.Server{Quick: true}
	address := runServer(&server, readBlock)
	defer server.Close()

	client, err := oncrpc.Dial(context.Background(), "tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	err = client.Call(context.Background(), ask, nil, func(d *xdr.Decoder) { fmt.Println(len(d.Opaque(blockSize))) })
	if err != nil {
		log.Fatal(err)
	}
	// Output: 1048576
}
