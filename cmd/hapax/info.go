package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
)

func init() { register(newInfoCommand) }

const pingsAtOnce = 32

type infoFlags struct {
	udp, json bool
	timeout   time.Duration
	discover  string
	dialer    rpcbind.Dialer
}

type infoEntry struct {
	Program   uint32 `json:"program"`
	Name      string `json:"name,omitempty"`
	Version   uint32 `json:"version"`
	NetID     string `json:"netid"`
	Address   string `json:"address"`
	Universal string `json:"universal_address"`
	Owner     string `json:"owner"`
	Ping      string `json:"ping"` // ok, refused, silent, unreachable or skipped
	Micros    int64  `json:"ping_us,omitempty"`
	Error     string `json:"error,omitempty"`
}

func newInfoCommand() *cobra.Command {
	var f infoFlags
	cmd := &cobra.Command{
		Use:   "info [flags] [HOST]",
		Short: "List what a host's portmapper knows, and ping each entry",
		Long: `List what a host's portmapper knows, and ping each entry.

HOST is 127.0.0.1 unless given, and may be followed by a port other than 111.

With --discover, list the servers of one program on the local networks. HOST is
then a broadcast or multicast address, and by default that of each IPv4 subnet.`,
		Example: `  hapax info fileserver
  hapax info --discover vxi11_core
  hapax info --discover 100003/3 192.0.2.255`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.run,
	}
	cmd.Flags().BoolVar(&f.udp, "udp", false, "ask the portmapper over UDP")
	cmd.Flags().StringVar(&f.discover, "discover", "", "broadcast for the servers of `PROGRAM[/VERSION]`, a number or a well-known name")
	cmd.Flags().BoolVar(&f.dialer.RPC.AnySource, "any-source", false, "over UDP, take a reply from any address")
	durationVar(cmd.Flags(), &f.timeout, "timeout", 3*time.Second, "give up on the portmapper, on more replies to a broadcast, or on one ping, after this long")
	jsonVar(cmd.Flags(), &f.json)
	return cmd
}

func (f *infoFlags) run(cmd *cobra.Command, args []string) error {
	if cmd.Flags().Changed("discover") {
		return f.runDiscovery(cmd, append(args, "")[0])
	}
	host := append(args, "127.0.0.1")[0]
	ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	client, err := f.dialer.Dial(ctx, networkName(f.udp), host)
	if err != nil {
		return fmt.Errorf("cannot reach a portmapper on %s (%w); check the host, and that rpcbind runs there", host, err)
	}
	defer client.Close()
	entries, err := client.Dump(ctx)
	if err != nil {
		advice := "check the host, or try over the other transport"
		if f.udp && !f.dialer.RPC.AnySource && errors.Is(err, oncrpc.ErrUnanswered) {
			advice += "; if the host has several addresses, try --any-source"
		}
		return fmt.Errorf("no list from a portmapper on %s (%w); %s", host, err, advice)
	}
	slices.SortStableFunc(entries, func(a, b rpcbind.Entry) int {
		return cmp.Or(cmp.Compare(a.Program, b.Program), cmp.Compare(a.Version, b.Version), cmp.Compare(a.NetID, b.NetID))
	})
	return f.pingAndPrint(cmd, len(entries), func(ctx context.Context, i int) infoEntry {
		return f.ping(ctx, entries[i], func(ctx context.Context) error { return client.Ping(ctx, entries[i]) })
	})
}

// pingAndPrint makes n rows, several at a time, and prints them.
func (f *infoFlags) pingAndPrint(cmd *cobra.Command, n int, row func(ctx context.Context, i int) infoEntry) error {
	rows := make([]infoEntry, n)
	var pings errgroup.Group
	pings.SetLimit(pingsAtOnce)
	for i := range rows {
		pings.Go(func() error {
			rows[i] = row(cmd.Context(), i)
			return cmd.Context().Err()
		})
	}
	if pings.Wait() != nil || cmd.Context().Err() != nil {
		return errors.New("interrupted")
	}
	if f.json {
		return printJSON(cmd.OutOrStdout(), map[string]any{"entries": rows})
	}
	return printInfo(cmd.OutOrStdout(), rows)
}

func (f *infoFlags) ping(ctx context.Context, e rpcbind.Entry, call func(context.Context) error) infoEntry {
	row := infoEntry{
		Program: e.Program, Name: wellknown.Program(e.Program), Version: e.Version,
		NetID: e.NetID, Address: e.Address, Universal: e.Address, Owner: e.Owner,
	}
	if addr, ok := e.AddrPort(); ok {
		row.Address = addr.String()
	}
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	began := time.Now()
	err := call(ctx)
	switch _, refused := errors.AsType[*oncrpc.Error](err); {
	case err == nil:
		row.Ping = "ok"
		row.Micros = max(time.Since(began).Microseconds(), 1)
		return row
	case refused:
		row.Ping = "refused"
	case errors.Is(err, errors.ErrUnsupported):
		row.Ping = "skipped"
	case errors.Is(err, oncrpc.ErrUnanswered):
		row.Ping = "silent"
	default:
		row.Ping = "unreachable"
	}
	row.Error = err.Error()
	return row
}

func printInfo(out io.Writer, rows []infoEntry) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "PROGRAM\tNAME\tVERSION\tNETID\tADDRESS\tOWNER\tPING")
	for _, row := range rows {
		switch row.Ping {
		case "ok":
			row.Ping += fmt.Sprintf(" (%.2f ms)", float64(row.Micros)/1000)
		case "refused":
			row.Ping += " (" + row.Error + ")"
		}
		fmt.Fprintf(w, "%d\t%s\t%d\t%s\t%s\t%s\t%s\n", row.Program, cmp.Or(row.Name, "-"), row.Version,
			terminal.Safe(row.NetID), terminal.Safe(row.Address), terminal.Safe(cmp.Or(row.Owner, "-")), row.Ping)
	}
	return w.Flush()
}
