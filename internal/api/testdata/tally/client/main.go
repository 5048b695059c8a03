package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"

	"github.com/hapax-rpc/hapax/internal/api/testdata/tally"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	rpc, err := oncrpc.Dial(ctx, "udp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	defer rpc.Close()

	total, err := tally.NewTallyV1Client(rpc).TallyAdd(ctx, tally.AddArgs{Name: "apples", Amount: 5})
	if err != nil {
		log.Fatal(err) // errors.Is(err, oncrpc.ErrUnanswered) means that it may have run
	}
	fmt.Println(total)
}
