package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/kvprog"
)

func init() {
	for _, c := range keyCommands {
		register(c.command)
	}
}

// A keyCommand reads or writes one key.
type keyCommand struct {
	name, operands, short string
	prints                func(io.Writer, kvprog.KVEntry) error
	call                  func(context.Context, *kvprog.Client, keyArgs) (kvprog.KVEntry, error)
}

type keyArgs struct {
	key      string
	value    []byte
	revision uint64
	verifier kvprog.KVVerifier
}

var keyCommands = []keyCommand{
	{"get", "KEY", "Print a key's value", printValue,
		func(ctx context.Context, c *kvprog.Client, a keyArgs) (kvprog.KVEntry, error) {
			return c.Get(ctx, a.key)
		}},
	{"put", "KEY VALUE", "Set a key's value, and print its new revision", printRevision,
		func(ctx context.Context, c *kvprog.Client, a keyArgs) (kvprog.KVEntry, error) {
			return c.Put(ctx, a.key, a.value)
		}},
	{"append", "KEY VALUE", "Extend a key's value, and print the value from before", printValue,
		func(ctx context.Context, c *kvprog.Client, a keyArgs) (kvprog.KVEntry, error) {
			return c.Append(ctx, a.key, a.value)
		}},
	{"delete", "KEY", "Remove a key", func(io.Writer, kvprog.KVEntry) error { return nil },
		func(ctx context.Context, c *kvprog.Client, a keyArgs) (kvprog.KVEntry, error) {
			return c.Delete(ctx, a.key)
		}},
	{"create", "KEY VALUE", "Set a key that does not exist yet, and print its revision", printRevision,
		func(ctx context.Context, c *kvprog.Client, a keyArgs) (kvprog.KVEntry, error) {
			return c.Create(ctx, a.key, a.value, a.verifier)
		}},
	{"swap", "KEY REVISION VALUE", "Set a key if it is at REVISION (0: missing), and print its new revision", printRevision,
		func(ctx context.Context, c *kvprog.Client, a keyArgs) (kvprog.KVEntry, error) {
			return c.Swap(ctx, a.key, a.revision, a.value)
		}},
}

func (k keyCommand) command() *cobra.Command {
	var flags clientFlags
	var verifier uint64
	operands := strings.Fields(k.operands)
	cmd := &cobra.Command{Use: k.name + " " + k.operands, Short: k.short, Args: cobra.ExactArgs(len(operands))}
	flags.add(cmd, defaultAddress)
	if slices.Contains(operands, "VALUE") {
		cmd.Long = k.short + ".\n\nA VALUE of - is read from standard input. Put -- before operands that start with -."
	}
	if k.name == "create" {
		numberVar(cmd.Flags(), &verifier, "verifier", 0, "a create that is repeated with the same number succeeds again (default: random)")
	}
	cmd.RunE = func(cmd *cobra.Command, words []string) error {
		args, err := readKeyArgs(cmd, words)
		if err != nil {
			return err
		}
		if verifier == 0 && cmd.Flags().Changed("verifier") {
			return errors.New("--verifier must be above 0")
		}
		binary.BigEndian.PutUint64(args.verifier[:], verifier)
		return k.run(cmd, &flags, args)
	}
	return cmd
}

// run prints only once the client is closed: a broken pipe kills the process,
// which would leave the server holding its session and reply for a whole lease.
func (k keyCommand) run(cmd *cobra.Command, flags *clientFlags, args keyArgs) error {
	var entry kvprog.KVEntry
	err := flags.withClient(func(client *kvprog.Client) (err error) {
		entry, err = timed(cmd, flags, func(ctx context.Context) (kvprog.KVEntry, error) { return k.call(ctx, client, args) })
		return err
	})
	var unprinted error
	if flags.json {
		unprinted = k.printJSON(cmd.OutOrStdout(), entry, err)
	} else if err == nil {
		unprinted = k.prints(cmd.OutOrStdout(), entry)
	}
	if err == nil && unprinted != nil && k.name != "get" {
		// exitFailed would say that nothing changed, and invite a second run.
		return exitWith(exitUnknown, fmt.Errorf("the write ran, but its answer is lost (%w); do not repeat it", unprinted))
	}
	return cmp.Or(explainVerdict(err, args), unprinted)
}

// readKeyArgs reads KEY, KEY VALUE or KEY REVISION VALUE.
func readKeyArgs(cmd *cobra.Command, words []string) (args keyArgs, err error) {
	args.key = words[0]
	if len(words) == 3 {
		if args.revision, err = parseNumber[uint64](words[1]); err != nil {
			return args, fmt.Errorf("REVISION %q: %w", words[1], err)
		}
	}
	if last := words[len(words)-1]; len(words) > 1 && last == "-" {
		args.value, err = readValue(cmd)
	} else if len(words) > 1 {
		args.value = []byte(last)
	}
	return args, err
}

// readValue reads one byte more than a value may have, for the client to refuse.
func readValue(cmd *cobra.Command) ([]byte, error) {
	var value []byte
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), kvprog.KV_MAX_VALUE+1))
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-cmd.Context().Done():
		return nil, errInterrupted
	}
}
