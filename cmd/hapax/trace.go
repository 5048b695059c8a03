package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/progress"
	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/cmd/internal/trace"
)

func init() { register(newTraceCommand) }

type traceFlags struct {
	specs          []string
	specOptions    idl.Options
	window         int
	messages, json bool
}

func newTraceCommand() *cobra.Command {
	var f traceFlags
	cmd := &cobra.Command{
		Use:   "trace [flags] FILE",
		Short: "Find the retried calls in a packet capture, and whether they ran twice",
		Long: `Find the retried calls in a packet capture, and whether they ran twice.

FILE is pcap or pcapng, gzipped or not; - is standard input. RPC is found on
any port. Replies that differ are the sign that a call ran twice; equal replies
prove nothing. An interrupt ends the reading and prints the report so far.`,
		Example: `  hapax trace nfs.pcap.gz
  hapax trace --spec kv.x --messages run.pcapng`,
		Args: cobra.ExactArgs(1),
		RunE: f.run,
	}
	cmd.Flags().StringArrayVar(&f.specs, "spec", nil, "name and decode the programs of `FILE.x` (repeatable)")
	specVar(cmd.Flags(), &f.specOptions)
	numberVar(cmd.Flags(), &f.window, "window", trace.DefaultWindow, "how many calls to remember, to recognise their retries")
	cmd.Flags().BoolVar(&f.messages, "messages", false, "print a line for every message before the report")
	jsonVar(cmd.Flags(), &f.json)
	return cmd
}

func (f *traceFlags) run(cmd *cobra.Command, args []string) (err error) {
	switch {
	case f.window == 0:
		return errors.New("--window must be at least 1")
	case f.messages && f.json:
		return errors.New("--messages prints text; give either it or --json")
	}
	options := trace.Options{Window: f.window}
	if len(f.specs) > 0 {
		options.Spec, err = untilInterrupt(cmd.Context(), func() (*idl.Spec, error) { return idl.Load(f.specs, f.specOptions) })
		if err != nil {
			return err
		}
	}
	debug.SetMemoryLimit(options.MemoryTarget())
	out := bufio.NewWriter(cmd.OutOrStdout())
	if f.messages {
		options.Messages = out
	}
	report, err := readCapture(cmd, args[0], options)
	if err != nil {
		return err
	}
	if f.json {
		err = printJSON(out, report)
	} else {
		err = report.WriteText(out)
	}
	err = errors.Join(err, out.Flush())
	for _, warning := range report.Warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "hapax: warning:", terminal.Safe(warning))
	}
	return err
}

func readCapture(cmd *cobra.Command, name string, options trace.Options) (*trace.Report, error) {
	in, err := openInput(cmd.Context(), name)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	if name == "-" {
		name = "standard input"
	}
	screen := cmd.ErrOrStderr()
	if options.Messages != nil && terminal.Is(cmd.OutOrStdout()) {
		screen = io.Discard // the lines are progress enough
	}
	bar := progress.Start(screen, "reading", in.size)
	defer bar.Stop()
	report, err := trace.Read(io.TeeReader(in, bar), options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return report, nil
}
