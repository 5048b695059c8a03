package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"time"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
)

var errDeclined = errors.New("declined")

// ask makes one call, and prints its result.
func ask(ctx context.Context, command string, args []string) error {
	flags := flag.NewFlagSet(command, flag.ExitOnError)
	address := flags.String("server", defaultAddress, "the server's `address`")
	udp := flags.Bool("udp", false, "use UDP")
	flags.Parse(args)
	network := "tcp"
	if *udp {
		network = "udp"
	}

	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var sessions once.Sessions
	dialer := oncrpc.Dialer{Intercept: sessions.Intercept}
	rpc := dialer.NewClient(network, *address)
	defer rpc.Close()
	defer sessions.Close(ctx)

	result, err := call(ctx, NewBankV1Client(rpc), command, flags.Args())
	if err != nil {
		return err
	}
	fmt.Println(result)
	return nil
}

func call(ctx context.Context, client *BankV1Client, command string, args []string) (string, error) {
	if command == "balance" && len(args) == 1 {
		balance, err := client.BankBalance(ctx, Account(args[0]))
		return fmt.Sprint(balance), err
	}
	if len(args) == 0 {
		return "", errUsage
	}
	amount, err := strconv.ParseInt(args[len(args)-1], 10, 64)
	if err != nil {
		return "", errUsage
	}

	var receipt Receipt
	switch {
	case command == "deposit" && len(args) == 2:
		receipt, err = client.BankDeposit(ctx, DepositArgs{To: Account(args[0]), Amount: amount})
	case command == "transfer" && len(args) == 3:
		receipt, err = client.BankTransfer(ctx, TransferArgs{From: Account(args[0]), To: Account(args[1]), Amount: amount})
	default:
		return "", errUsage
	}
	if err != nil {
		return "", err // unless it is once.ErrUnknownOutcome, no money has moved
	}
	if receipt.Status != BANK_OK {
		return "", fmt.Errorf("%w: %v", errDeclined, receipt.Status)
	}
	return fmt.Sprint("entry ", receipt.Entry), nil
}
