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
	var revisionOnly bool
	operands := strings.Fields(k.operands)
	cmd := &cobra.Command{Use: k.name + " " + k.operands, Short: k.short, Args: cobra.ExactArgs(len(operands))}
	flags.add(cmd, defaultAddress)
	if slices.Contains(operands, "VALUE") {
		cmd.Long = k.short + ".\n\nA VALUE of - is read from standard input. Put -- before operands that start with -."
	}
	if k.name == "create" {
		numberVar(cmd.Flags(), &verifier, "verifier", 0, "a create that is repeated with the same number succeeds again (default: random)")
	}
	if k.name == "get" {
		cmd.Flags().BoolVar(&revisionOnly, "revision", false, "print the key's revision in place of its value")
	}
	cmd.RunE = func(cmd *cobra.Command, words []string) error {
		if revisionOnly && flags.json {
			return errors.New("--json has the revision already: give either it or --revision")
		} else if revisionOnly {
			k.prints = printRevision
		}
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

// run prints only once the client is closed. A slow reader would otherwise keep the
// server holding the session and its reply.
func (k keyCommand) run(cmd *cobra.Command, flags *clientFlags, args keyArgs) error {
	var entry kvprog.KVEntry
	err := flags.withClient(func(client *kvprog.Client) (err error) {
		entry, err = timed(cmd, flags, func(ctx context.Context) (kvprog.KVEntry, error) { return k.call(ctx, client, args) })
		return err
	})
	print := func() error {
		if flags.json {
			return k.printJSON(cmd.OutOrStdout(), entry, err)
		} else if err == nil {
			return k.prints(cmd.OutOrStdout(), entry)
		}
		return nil
	}
	if k.name == "get" {
		return cmp.Or(explainVerdict(err, args), print())
	}
	return cmp.Or(explainVerdict(err, args), printOutcome(print))
}

// readKeyArgs reads KEY, KEY VALUE or KEY REVISION VALUE.
func readKeyArgs(cmd *cobra.Command, words []string) (args keyArgs, err error) {
	args.key = words[0]
	if len(words) == 3 {
		args.revision, err = parseNumber[uint64](words[1])
		if err != nil {
			return args, fmt.Errorf("REVISION %q: %w", words[1], err)
		}
	}
	if last := words[len(words)-1]; len(words) > 1 && last == "-" {
		args.value, err = readStdin(cmd.Context(), kvprog.KV_MAX_VALUE+1) // one byte over, for the client to refuse
	} else if len(words) > 1 {
		args.value = []byte(last)
	}
	return args, err
}
