package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/oncrpc"

	"github.com/hapax-rpc/hapax/internal/api/testdata/tally"
)

type counters struct {
	mu     sync.Mutex
	totals map[tally.CounterName]int64
}

func (c *counters) TallyGet(_ context.Context, _ *oncrpc.Call, name tally.CounterName) (int64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.totals[name], nil
}

func (c *counters) TallyAdd(_ context.Context, _ *oncrpc.Call, arg tally.AddArgs) (int64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.totals[arg.Name] += arg.Amount
	return c.totals[arg.Name], nil
}

func main() {
	handler := tally.NewTallyV1Handler(&counters{totals: map[tally.CounterName]int64{}})
	handler = drc.New(drc.Config{}).Wrap(handler, tally.TALLY_ADD) // the procedures to cache

	var server oncrpc.Server
	server.Handle(tally.TALLY_PROG, tally.TALLY_V1, handler)
	tcp, udp, err := oncrpc.Listen(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("listening on", tcp.Addr())
	go func() { log.Fatal(server.ServePacket(udp)) }()
	log.Fatal(server.Serve(tcp))
}
