package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/cmd/internal/load"
	"github.com/hapax-rpc/hapax/cmd/internal/process"
	"github.com/hapax-rpc/hapax/cmd/internal/progress"
	"github.com/hapax-rpc/hapax/kvprog"
)

func init() { register(newBenchCommand) }

// Bounds that keep a slip of the finger from taking all of the machine's memory.
const (
	maxBenchCallers = 1 << 16
	maxBenchKeys    = 1 << 24
)

// schemeNone is version 1 of the KV program, on a server whose cache is off.
const schemeNone kvprog.Scheme = "none"

// schemesOf returns what cmd takes as --scheme, the default first. Only bench starts a
// server, so only it can turn the cache off.
func schemesOf(cmd *cobra.Command) []kvprog.Scheme {
	schemes := []kvprog.Scheme{kvprog.SchemeSession, kvprog.SchemeClerk, kvprog.SchemeDRC}
	if cmd.Name() == "bench" {
		return append(schemes, schemeNone)
	}
	return schemes
}

type bench struct {
	clientFlags
	config  load.Config
	history string
	noCache bool
}

func newBenchCommand() *cobra.Command {
	var b bench
	cmd := &cobra.Command{
		Use:   "bench [-- SERVE-FLAG...]",
		Short: "Put load on a server, and measure its rate and latency",
		Long: `Put load on a server, and measure its rate and latency.

Bench writes keys under hapax-bench/, and leaves them there.

With neither --server nor HAPAX_SERVER, bench starts a server of its own, and
gives it the flags after --. --scheme none makes the same calls as drc, and turns
that server's cache off.`,
		Example: `  hapax bench --udp --scheme drc --connections 4 --depth 32
  hapax bench --connections 64 -- --data /tmp/bench
  hapax bench --server 127.0.0.1:7411 --rate 1000 --mix get=2,put,append --history h.jsonl`,
		RunE: b.run,
	}
	b.add(cmd)
	flags, c := cmd.Flags(), &b.config
	numberVar(flags, &c.Connections, "connections", 4, "clients, each with its own socket")
	numberVar(flags, &c.Depth, "depth", 1, "calls in flight on each connection")
	c.Mix = load.Mix{history.Put: 1}
	flags.Var(flagValue[load.Mix]{&c.Mix, "OP=WEIGHT,...", load.ParseMix, load.Mix.String}, "mix", "the operations and their weights: any of get, put, append, delete, create, swap, list and id")
	numberVar(flags, &c.Keys, "keys", load.DefaultKeys, "keys to choose among")
	sizeVar(flags, &c.ValueSize, "value-size", 64, "size of each value")
	durationVar(flags, &c.Duration, "duration", 5*time.Second, "how long to run; 0 runs until an interrupt")
	numberVar(flags, &c.Calls, "calls", 0, "end after this many calls, and not by the default duration")
	numberVar(flags, &c.Rate, "rate", 0, "start this many calls a second, and count latency from when each was due")
	numberVar(flags, &c.Seed, "seed", 1, "seed for the choice of operations and keys")
	flags.StringVar(&b.history, "history", "", "record every call in `FILE` for 'hapax check', on fresh keys")
	return cmd
}

func (b *bench) run(cmd *cobra.Command, serveFlags []string) error {
	if err := cmp.Or(b.resolve(), b.check(cmd, serveFlags)); err != nil {
		return err
	}
	if b.dialer.Scheme == schemeNone {
		b.noCache = true
		b.dialer.Scheme = kvprog.SchemeDRC
		serveFlags = append(serveFlags, "--drc-entries", "0")
	}
	if len(b.servers) == 0 {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		server, err := process.Serve(cmd.Context(), self, serveFlags...)
		if err != nil {
			return err
		}
		defer server.Stop()
		b.servers = []string{server.Address}
	}
	c := &b.config
	c.Network = networkName(b.udp)
	c.Addresses = b.servers
	c.Dialer = b.dialer
	c.Timeout = b.timeout
	c.CountDoubled = true
	if c.Calls > 0 && !cmd.Flags().Changed("duration") {
		c.Duration = 0
	}
	if b.history == "" {
		return b.measure(cmd)
	}
	file, err := os.Create(b.history)
	if err != nil {
		return fmt.Errorf("--history: %w", err)
	}
	c.History = history.NewRecorder(file)
	err = b.measure(cmd)
	return cmp.Or(c.History.Flush(), file.Close(), err)
}

func (b *bench) check(cmd *cobra.Command, serveFlags []string) error {
	isCacheFlag := func(flag string) bool { return strings.HasPrefix(flag, "--drc-") }
	switch c := b.config; {
	case len(serveFlags) > 0 && cmd.ArgsLenAtDash() != 0:
		return fmt.Errorf("unexpected %q; usage: %s", serveFlags[0], cmd.UseLine())
	case len(serveFlags) > 0 && len(b.servers) > 0:
		return errors.New("flags after -- are for a server that bench starts: leave them out, or give neither --server nor " + serverVariable)
	case b.dialer.Scheme == schemeNone && slices.ContainsFunc(serveFlags, isCacheFlag):
		return errors.New("--scheme none turns the cache off: leave out the --drc flags, or give --scheme drc")
	case c.Depth < 1 || c.Depth > kvprog.KV_MAX_SLOTS:
		return fmt.Errorf("--depth must be 1 to %d", kvprog.KV_MAX_SLOTS)
	case c.Connections < 1 || c.Connections > maxBenchCallers/c.Depth:
		return fmt.Errorf("--connections times --depth must be 1 to %d", maxBenchCallers)
	case c.Keys < 1 || c.Keys > maxBenchKeys:
		return fmt.Errorf("--keys must be 1 to %d", maxBenchKeys)
	case c.ValueSize > kvprog.KV_MAX_VALUE:
		return fmt.Errorf("--value-size must be at most %s", formatSize[int](kvprog.KV_MAX_VALUE))
	}
	return nil
}

func (b *bench) measure(cmd *cobra.Command) error {
	c := b.config
	bar := progress.Start(cmd.ErrOrStderr(), "bench", cmp.Or(c.Calls, int64(c.Duration)))
	c.Progress = func(calls int64, elapsed time.Duration) {
		if c.Calls == 0 && c.Duration > 0 {
			bar.Set(int64(elapsed))
		} else {
			bar.Set(calls)
		}
		bar.Note(fmt.Sprintf("%.0f calls/s", float64(calls)/elapsed.Seconds()))
	}
	result, err := load.Run(cmd.Context(), c)
	bar.Stop()
	if err != nil {
		return b.explain(err)
	}
	if b.noCache && result.Cached {
		cmd.PrintErrln("hapax: warning: the server's cache is on, so this was --scheme drc; start the server with --drc-entries 0")
	}
	if b.json {
		err = printJSON(cmd.OutOrStdout(), result)
	} else {
		_, err = io.WriteString(cmd.OutOrStdout(), result.String())
	}
	switch {
	case err != nil:
		return err
	case result.Unknown > 0:
		return exitWith(exitUnknown, fmt.Errorf("the outcome of %d writes is unknown", result.Unknown))
	case result.Failed > 0:
		return fmt.Errorf("%d calls failed", result.Failed)
	}
	return nil
}
