package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/process"
	"github.com/hapax-rpc/hapax/cmd/internal/progress"
	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

func init() { register(newExploreCommand) }

// exploration is one run of "hapax explore".
type exploration struct {
	to       string
	json     bool
	explorer fault.Explorer
	words    []string

	bar   *progress.Bar
	shown int // failures that have been printed
}

func newExploreCommand() *cobra.Command {
	e := new(exploration)
	cmd := &cobra.Command{
		Use:   "explore --to HOST:PORT [flags] -- COMMAND...",
		Short: "Find the faults that make a command fail",
		Long: `Find the faults that make a command fail.

Explore runs the command once through a proxy with no faults. Then it runs the
command again for each fault at each message that was sent or received: lost,
doubled, doubled late, reset, or retried from a new port.

The command finds the proxy in HAPAX_SERVER, or in {server} among its words;
{host} and {port} are its two halves. The command must reset its own state. A run
fails if it exits with a status other than 0, or outlasts --timeout. A failure
counts only if it happens again under the same faults.

Each failure is printed as the rules that repeat it under 'hapax proxy'. The exit
status is 1 if there is one, and 2 if the command fails with no fault.`,
		Example: `  hapax explore --to 127.0.0.1:7411 -- ./client {server}
  hapax explore --to 127.0.0.1:7411 --depth 2 -- sh test.sh`,
		RunE: e.run,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&e.to, "to", defaultAddress, "the server's `HOST:PORT`")
	numberVar(flags, &e.explorer.Depth, "depth", 1, "most faults in one run")
	numberVar(flags, &e.explorer.MaxRuns, "max-runs", fault.DefaultMaxRuns, "stop after this many runs")
	durationVar(flags, &e.explorer.RunTimeout, "timeout", fault.DefaultRunTimeout, "a run that takes longer is killed, and fails")
	flags.BoolVar(&e.explorer.ReservedPort, "reserved-port", false, reservedPortUsage)
	jsonVar(flags, &e.json)
	return cmd
}

func (e *exploration) run(cmd *cobra.Command, words []string) error {
	switch {
	case len(words) == 0:
		return errors.New("missing COMMAND; usage: " + cmd.UseLine())
	case e.explorer.Depth == 0:
		return errors.New("--depth must be 1 or more")
	case e.explorer.MaxRuns == 0:
		return errors.New("--max-runs must be 1 or more")
	case e.explorer.RunTimeout == 0:
		return errors.New("--timeout must be above 0")
	}
	if err := checkTo(e.to); err != nil {
		return err
	}
	if _, err := exec.LookPath(words[0]); err != nil && strings.Contains(words[0], " ") {
		return fmt.Errorf("cannot run %q: %w; put sh -c before a whole command line", words[0], errors.Unwrap(err))
	} else if err != nil {
		return fmt.Errorf("cannot run %q: %w", words[0], errors.Unwrap(err))
	}
	e.words = words
	logs := logFlags{level: slog.LevelWarn}
	e.explorer.Logger = logs.logger(cmd.ErrOrStderr())
	e.explorer.Progress = func(report fault.Report, queued int) { e.showProgress(cmd, report, queued) }

	e.bar = progress.Start(cmd.ErrOrStderr(), "exploring", 0)
	report, err := e.explorer.Explore(cmd.Context(), e.to, e.runCommand)
	e.bar.Stop()
	logs.flush()
	if report.Messages > 0 {
		if err := e.print(cmd.OutOrStdout(), report); err != nil {
			return err
		}
	}
	return e.verdict(report, err)
}

func (e *exploration) verdict(report fault.Report, err error) error {
	failed, commandFailed := errors.AsType[*commandFailure](err)
	switch {
	case errors.Is(err, context.Canceled) && len(report.Failures) > 0:
		return exitWith(exitNo, errInterrupted)
	case errors.Is(err, context.Canceled):
		return exitWith(exitUnknown, errInterrupted)
	case commandFailed:
		return fmt.Errorf("%s: %w\n%s", e.words[0], err, indentTail(failed.output))
	case err != nil && report.Runs == 1:
		return fmt.Errorf("%s: %w; have it call $%s, or put {server} among its words", e.words[0], err, serverVariable)
	case err != nil:
		return err
	case len(report.Failures) > 0:
		return exitWith(exitNo, nil)
	}
	return nil
}

// A commandFailure is the error of a run, with what the command printed.
type commandFailure struct {
	error
	output string
}

// placeholder also matches a shell's ${port}, so that this can be left alone.
var placeholder = regexp.MustCompile(`\$?\{(server|host|port)\}`)

func (e *exploration) runCommand(ctx context.Context, address string) error {
	host, port, _ := net.SplitHostPort(address)
	values := map[string]string{"{server}": address, "{host}": host, "{port}": port}
	var words []string
	for _, word := range e.words {
		words = append(words, placeholder.ReplaceAllStringFunc(word, func(match string) string {
			return cmp.Or(values[match], match)
		}))
	}
	output, err := process.Run(ctx, words, serverVariable+"="+address)
	if err != nil {
		return &commandFailure{err, output}
	}
	return nil
}

func (e *exploration) showProgress(cmd *cobra.Command, report fault.Report, queued int) {
	if report.Runs == 1 || !e.json && e.shown < len(report.Failures) {
		e.bar.Stop()
		if report.Runs == 1 {
			fmt.Fprintf(cmd.ErrOrStderr(), "%d messages with no fault; trying %d single faults\n", report.Messages, queued)
		}
		e.printNewFailures(cmd.OutOrStdout(), report)
		e.bar = progress.Start(cmd.ErrOrStderr(), "exploring", 0)
	}
	e.bar.Note(fmt.Sprintf("runs %d, queued %d, failures %d", report.Runs, queued, len(report.Failures)))
}

type exploreJSON struct {
	Runs     int           `json:"runs"`
	Messages int           `json:"messages"`
	Complete bool          `json:"complete"`
	Failures []failureJSON `json:"failures"`
}

type failureJSON struct {
	Rules  []string `json:"rules"`
	Error  string   `json:"error"`
	Output string   `json:"output"`
}

func (e *exploration) print(w io.Writer, report fault.Report) error {
	if e.json {
		result := exploreJSON{report.Runs, report.Messages, report.Complete, []failureJSON{}}
		for _, f := range report.Failures {
			result.Failures = append(result.Failures, failureJSON{f.Rules, f.Err.Error(), tail(outputOf(f))})
		}
		return printJSON(w, result)
	}
	e.printNewFailures(w, report)
	summary := fmt.Sprintf("runs %d, failures %d", report.Runs, len(report.Failures))
	if !report.Complete {
		summary += "; some faults were not tried"
		if report.Runs == e.explorer.MaxRuns {
			summary += ": raise --max-runs"
		}
	}
	_, err := fmt.Fprintln(w, summary)
	return err
}

func (e *exploration) printNewFailures(w io.Writer, report fault.Report) {
	for _, f := range report.Failures[e.shown:] {
		fmt.Fprintf(w, "--rule '%s'\n  %v\n%s\n", strings.Join(f.Rules, "' --rule '"), f.Err, terminal.SafeLines(indentTail(outputOf(f))))
	}
	e.shown = len(report.Failures)
}

func outputOf(f fault.Failure) string {
	if failed, ok := errors.AsType[*commandFailure](f.Err); ok {
		return failed.output
	}
	return ""
}

// tail returns the end of a command's output, where it says what went wrong.
func tail(output string) string {
	const maxLines, maxBytes = 10, 2000
	lines := slices.Collect(strings.Lines(output[max(len(output)-maxBytes, 0):]))
	return strings.Join(lines[max(len(lines)-maxLines, 0):], "")
}

func indentTail(output string) string {
	var text strings.Builder
	for line := range strings.Lines(tail(output)) {
		fmt.Fprintf(&text, "  | %s\n", strings.TrimRight(line, "\r\n"))
	}
	return text.String()
}
