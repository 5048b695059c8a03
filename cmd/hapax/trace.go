package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/progress"
	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/cmd/internal/trace"
)

func init() { register(newTraceCommand) }

type traceFlags struct {
	options             trace.Options
	specs               []string
	specOptions         idl.Options
	clients, servers    []string
	since, until        string
	page                string
	all, messages, json bool
}

func newTraceCommand() *cobra.Command {
	var f traceFlags
	cmd := &cobra.Command{
		Use:   "trace [flags] FILE...",
		Short: "Find the retried calls in a packet capture, their causes, and the harm done",
		Long: `Find the retried calls in a packet capture, their causes, and the harm done.

FILE is pcap or pcapng, compressed or not; - is standard input. Several files
are read as one capture. RPC is found on any port. A retry is harmful if the
call changes something, ran again, and got a different reply. An interrupt ends
the reading and prints the report so far.`,
		Example: `  hapax trace nfs.pcap.gz
  hapax trace --all --client 10.0.0.5 --procedure MKDIR nfs.pcap
  hapax trace --html report.html ring-*.pcap
  hapax trace --spec bank.x --changes DEBIT --messages run.pcapng`,
		Args: cobra.MinimumNArgs(1),
		RunE: f.run,
	}
	flags, filter := cmd.Flags(), &f.options.Filter
	flags.BoolVar(&f.all, "all", false, "list every retried call with its messages, and every row of the tables")
	flags.BoolVar(&f.messages, "messages", false, "print a line for every message; with --json, these lines alone")
	flags.StringVar(&f.page, "html", "", "draw latency, retries and each harmful retry in `FILE`")
	flags.StringSliceVar(&f.clients, "client", nil, "only calls from `ADDRESS`: a host, host:port, :port or network/bits")
	flags.StringSliceVar(&f.servers, "server", nil, "only calls to `ADDRESS`")
	flags.StringSliceVar(&filter.Programs, "program", nil, "only calls to the program of this `NAME` or number")
	flags.StringSliceVar(&filter.Procedures, "procedure", nil, "only calls to the procedure or operation of this `NAME` or number")
	flags.StringVar(&f.since, "since", "", "only calls first sent at `TIME` or later: seconds since the first frame, or RFC 3339")
	flags.StringVar(&f.until, "until", "", "only calls first sent at `TIME` or earlier")
	flags.StringArrayVar(&f.specs, "spec", nil, "name and decode the programs of `FILE.x` (repeatable)")
	specVar(flags, &f.specOptions)
	flags.StringSliceVar(&f.options.Changes, "changes", nil, "the procedure of this `NAME` or number changes something, so a second run of it is harmful")
	flags.StringSliceVar(&f.options.Reads, "reads", nil, "the procedure of this `NAME` or number changes nothing, so a second run of it is harmless")
	numberVar(flags, &f.options.Window, "window", trace.DefaultWindow, "how many calls to remember, to recognise their retries")
	jsonVar(flags, &f.json)
	return cmd
}

func (f *traceFlags) run(cmd *cobra.Command, names []string) error {
	if err := f.prepare(cmd, names); err != nil {
		return err
	}
	debug.SetMemoryLimit(f.options.MemoryTarget())
	debug.SetGCPercent(trace.GCPercent)
	out := bufio.NewWriter(cmd.OutOrStdout())
	switch { // out keeps an error for Flush
	case f.messages && f.json:
		f.options.Each = func(line *trace.Line) { printJSON(out, line) }
	case f.messages:
		f.options.Each = func(line *trace.Line) { fmt.Fprintln(out, line) }
	}
	report, err := readCapture(cmd, names, f.options)
	if err != nil {
		return err
	}
	switch {
	case f.messages && f.json:
	case f.json:
		err = printJSON(out, report)
	case f.messages:
		fmt.Fprintln(out)
		fallthrough
	default:
		err = report.WriteText(out, f.all)
	}
	err = errors.Join(err, out.Flush())
	for _, warning := range report.Warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "hapax: warning:", terminal.Safe(warning))
	}
	if f.page != "" {
		var html bytes.Buffer
		err = errors.Join(err, report.WriteHTML(&html, strings.Join(names, ", ")), os.WriteFile(f.page, html.Bytes(), 0o666))
	}
	return err
}

// prepare checks the flags and completes the options.
func (f *traceFlags) prepare(cmd *cobra.Command, names []string) (err error) {
	stdin := slices.Index(names, "-")
	switch {
	case f.options.Window == 0:
		return errors.New("--window must be at least 1")
	case len(names) > trace.MaxFiles:
		return fmt.Errorf("%d files are over the limit of %d; join them with mergecap", len(names), trace.MaxFiles)
	case stdin >= 0 && slices.Contains(names[stdin+1:], "-"):
		return errors.New("standard input can be read only once")
	case slices.ContainsFunc(names, func(name string) bool { return sameFile(name, f.page) }):
		return fmt.Errorf("--html %s would overwrite the capture; name another file", f.page)
	}
	filter := &f.options.Filter
	var errs [4]error
	filter.Clients, errs[0] = parseTraceAddresses("--client", f.clients)
	filter.Servers, errs[1] = parseTraceAddresses("--server", f.servers)
	filter.Since, errs[2] = parseTraceMoment("--since", f.since)
	filter.Until, errs[3] = parseTraceMoment("--until", f.until)
	err = errors.Join(errs[:]...)
	if err != nil || len(f.specs) == 0 {
		return err
	}
	f.options.Spec, err = untilInterrupt(cmd.Context(), func() (*idl.Spec, error) { return idl.Load(f.specs, f.specOptions) })
	return err
}

func parseTraceAddresses(flag string, texts []string) (list []trace.Address, err error) {
	for _, text := range texts {
		address, err := trace.ParseAddress(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%s %q: %w", flag, text, err)
		}
		list = append(list, address)
	}
	return list, nil
}

func parseTraceMoment(flag, text string) (*trace.Moment, error) {
	if text == "" {
		return nil, nil
	}
	moment, err := trace.ParseMoment(text)
	if err != nil {
		return nil, fmt.Errorf("%s %q: %w", flag, text, err)
	}
	return moment, nil
}

func readCapture(cmd *cobra.Command, names []string, options trace.Options) (*trace.Report, error) {
	var files []trace.File
	var size int64
	for _, name := range names {
		in, err := openInput(cmd.Context(), name)
		if err != nil {
			return nil, err
		}
		defer in.Close()
		if name == "-" {
			name = "standard input"
		}
		files = append(files, trace.File{Name: name, Reader: in})
		size += in.size
	}
	screen := cmd.ErrOrStderr()
	if options.Each != nil && terminal.Is(cmd.OutOrStdout()) {
		screen = io.Discard // the lines are progress enough
	}
	bar := progress.Start(screen, "reading", size)
	defer bar.Stop()
	for i := range files {
		files[i].Reader = io.TeeReader(files[i].Reader, bar)
	}
	return trace.ReadFiles(files, options)
}
