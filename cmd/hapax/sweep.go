package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/progress"
	"github.com/hapax-rpc/hapax/cmd/internal/sweep"
)

func init() { register(newSweepCommand) }

type sweepFlags struct {
	config  sweep.Config
	vary    []string
	schemes []string
	early   string
	tcp     bool
	out     string
	json    bool
}

func newSweepCommand() *cobra.Command {
	var f sweepFlags
	var menu strings.Builder
	var names []string
	for _, s := range sweep.Settings {
		fmt.Fprintf(&menu, "  %-12s %s (default %s)\n", s.Name, s.Meaning, s.Default())
		names = append(names, s.Name+"=\t"+s.Meaning)
	}
	cmd := &cobra.Command{
		Use:   "sweep --vary NAME=V,V,... [flags]",
		Short: "Measure what retries do over a range of settings, and plot it",
		Long: `Measure what retries do over a range of settings, and plot it.

Each run starts a server, a fault proxy and clients on loopback sockets, makes
--calls writes, and counts those that ran more than once. There is a run for each
scheme and each combination of values. A NAME with one value holds in every run.

` + menu.String() + `
A copy is early if the copy before it, or the reply to that, is still on its way.
A busy machine causes early copies, so the proxy discards them. It keeps them if
--vary names delay, clients or a setting of the timer. --early overrides that.`,
		Example: `  hapax sweep --vary loss=0,0.05,0.1,0.2 --scheme none,drc --repeat 3 --out figure
  hapax sweep --vary drc-entries=1,16,256,4096 --vary loss=0.1 --scheme drc
  hapax sweep --vary delay=10ms,40ms,80ms --vary adaptive=0,1 --scheme session --json`,
		Args: cobra.NoArgs,
		RunE: f.run,
	}
	flags, c := cmd.Flags(), &f.config
	flags.StringArrayVar(&f.vary, "vary", nil, "a setting and its values, as `NAME=V,V,...` (repeatable)")
	flags.StringSliceVar(&f.schemes, "scheme", sweep.Schemes, "run under each scheme in `NAME,...`; none is drc with the cache off")
	numberVar(flags, &c.Calls, "calls", 1500, "writes in each run")
	numberVar(flags, &c.Repeats, "repeat", 1, "runs for each scheme and combination of values, each with its own seed")
	numberVar(flags, &c.Seed, "seed", 1, "seed of the first repeat's faults")
	choiceVar(cmd, &f.early, "early", "what the proxy does with early copies", "auto", "keep", "discard")
	flags.BoolVar(&f.tcp, "tcp", false, "use TCP, and not UDP")
	durationVar(flags, &c.Timeout, "timeout", 10*time.Second, "give up on a call after this long")
	durationVar(flags, &c.MaxTime, "max-time", time.Minute, "start no more calls in a run after this long")
	flags.StringVar(&f.out, "out", "", "write a CSV file and SVG plots into `DIR`")
	jsonVar(flags, &f.json)
	cobra.CheckErr(errors.Join(
		cmd.MarkFlagDirname("out"),
		cmd.RegisterFlagCompletionFunc("vary", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoSpace|cobra.ShellCompDirectiveNoFileComp)),
		cmd.RegisterFlagCompletionFunc("scheme", cobra.FixedCompletions(sweep.Schemes, cobra.ShellCompDirectiveNoFileComp))))
	return cmd
}

// resolve checks the flags, and completes the config.
func (f *sweepFlags) resolve() (err error) {
	c := &f.config
	switch {
	case len(f.vary) == 0:
		return errors.New("say what to vary, as in --vary loss=0,0.1,0.2; see 'hapax sweep --help'")
	case c.Calls < 1 || c.Calls > sweep.MaxCalls:
		return fmt.Errorf("--calls must be 1 to %d", sweep.MaxCalls)
	case c.Repeats < 1:
		return errors.New("--repeat must be above 0")
	case c.Timeout == 0:
		return errors.New("--timeout must be above 0")
	case c.MaxTime == 0:
		return errors.New("--max-time must be above 0")
	}
	for _, text := range f.vary {
		axis, err := sweep.ParseAxis(text)
		if err != nil {
			return fmt.Errorf("--vary: %w", err)
		}
		c.Axes = append(c.Axes, axis)
	}
	c.DiscardEarly = f.early == "discard" || f.early == "auto" && !sweep.SetsTiming(c.Axes)
	c.Network = networkName(!f.tcp)
	c.Schemes, err = sweep.ParseSchemes(f.schemes)
	if err != nil {
		return fmt.Errorf("--scheme: %w", err)
	}
	return nil
}

func (f *sweepFlags) run(cmd *cobra.Command, _ []string) error {
	if err := f.resolve(); err != nil {
		return err
	}
	c := f.config
	runs, err := c.Runs()
	if err != nil {
		return err
	}
	if f.out != "" {
		if err := os.MkdirAll(f.out, 0o777); err != nil {
			return fmt.Errorf("--out: %w", err)
		}
	}
	c.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	bar := progress.Start(cmd.ErrOrStderr(), "sweep", int64(runs)*c.Calls)
	c.Progress = func(run string, calls int64) {
		bar.Set(calls)
		bar.Note(run)
	}
	rows, err := sweep.Run(cmd.Context(), c)
	bar.Stop()
	if err != nil && cmd.Context().Err() != nil {
		err = fmt.Errorf("%w after %d of %d runs", errInterrupted, len(rows), runs)
	}
	f.warn(cmd, rows)
	// The files come first, since a closed pipe ends the program.
	saveErr := f.save(cmd, rows)
	printErr := f.print(cmd, rows)
	return errors.Join(err, cmp.Or(saveErr, printErr))
}

func (f *sweepFlags) save(cmd *cobra.Command, rows sweep.Rows) error {
	if f.out == "" || len(rows) == 0 {
		return nil
	}
	if err := rows.WriteFiles(f.out); err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	cmd.PrintErrf("Wrote %s, and the plots beside it.\n", filepath.Join(f.out, sweep.CSVFile))
	return nil
}

// warn tells of runs whose figures may mislead.
func (f *sweepFlags) warn(cmd *cobra.Command, rows sweep.Rows) {
	var short int
	for _, row := range rows {
		if row.Calls < f.config.Calls {
			short++
		}
	}
	if short > 0 {
		cmd.PrintErrf("hapax: warning: --max-time ended %d of the runs before they had made %d calls\n", short, f.config.Calls)
	}
	if copies := rows.Discarded(); copies > 0 && f.early == "auto" {
		cmd.PrintErrf("hapax: warning: this machine was at times slower than the clients' timer, so the proxy discarded %d early copies; --early keep lets them run\n", copies)
	}
}

func (f *sweepFlags) print(cmd *cobra.Command, rows sweep.Rows) error {
	if f.json {
		return printJSON(cmd.OutOrStdout(), rows)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), rows.String())
	return err
}
