// Bank is a server whose transfers run once, across lost replies and crashes, and a client
// for it. docs/once.md walks through it.
//
//	bank serve [-listen ADDRESS] [-db FILE | -db postgres://...]
//	bank deposit  [-server ADDRESS] [-udp] TO AMOUNT
//	bank transfer [-server ADDRESS] [-udp] FROM TO AMOUNT
//	bank balance  [-server ADDRESS] [-udp] ACCOUNT
package main

//go:generate go run ../../cmd/hapax-gen --out bank_gen.go bank.x

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/hapax-rpc/hapax/once"
)

const defaultAddress = "127.0.0.1:7600"

var errUsage = errors.New(`usage:
  bank serve [-listen ADDRESS] [-db FILE | -db postgres://...]
  bank deposit  [-server ADDRESS] [-udp] TO AMOUNT
  bank transfer [-server ADDRESS] [-udp] FROM TO AMOUNT
  bank balance  [-server ADDRESS] [-udp] ACCOUNT`)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var err error
	switch {
	case len(os.Args) < 2:
		err = errUsage
	case os.Args[1] == "serve":
		err = serve(ctx, os.Args[2:])
	default:
		err = ask(ctx, os.Args[1], os.Args[2:])
	}
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "bank:", err)
	switch {
	case errors.Is(err, errDeclined):
		os.Exit(1)
	case errors.Is(err, once.ErrUnknownOutcome):
		os.Exit(3)
	}
	os.Exit(2)
}
