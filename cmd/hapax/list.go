package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/kvprog"
)

func init() { register(newListCommand) }

type lister struct {
	clientFlags
	prefix, after string
	limit         int
}

func newListCommand() *cobra.Command {
	var l lister
	cmd := &cobra.Command{
		Use:   "list [PREFIX]",
		Short: "Print the keys that start with PREFIX, in order",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			l.prefix = strings.Join(args, "")
			return l.withClient(func(client *kvprog.Client) error { return l.print(cmd, client) })
		},
	}
	l.add(cmd, defaultAddress)
	cmd.Flags().StringVar(&l.after, "after", "", "begin above this `KEY`")
	numberVar(cmd.Flags(), &l.limit, "limit", 0, "print this many keys at most (default: all)")
	return cmd
}

func (l *lister) print(cmd *cobra.Command, client *kvprog.Client) error {
	if l.json {
		keys := []any{}
		more, err := l.each(cmd, client, func(key string) { keys = append(keys, jsonBytes([]byte(key))) })
		if err != nil {
			return err
		}
		return printJSON(cmd.OutOrStdout(), map[string]any{"keys": keys, "more": more})
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	onTerminal := terminal.Is(cmd.OutOrStdout())
	_, err := l.each(cmd, client, func(key string) {
		if onTerminal {
			key = terminal.Safe(key)
		}
		fmt.Fprintln(out, key)
	})
	return cmp.Or(err, out.Flush())
}

// each visits the keys, a page a call, and reports whether --limit left any out.
func (l *lister) each(cmd *cobra.Command, client *kvprog.Client, visit func(key string)) (more bool, err error) {
	for after, seen := l.after, 0; ; {
		page, err := timed(cmd, &l.clientFlags, func(ctx context.Context) (kvprog.KVPage, error) {
			return client.List(ctx, l.prefix, after, uint32(min(max(l.limit-seen, 0), kvprog.KV_MAX_LIST)))
		})
		for _, key := range page.Keys {
			after = string(key)
			visit(after)
		}
		seen += len(page.Keys)
		if err != nil || !page.More || l.limit > 0 && seen >= l.limit {
			return page.More, err
		}
	}
}
