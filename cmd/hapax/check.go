package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/cmd/internal/progress"
)

func init() { register(newCheckCommand) }

func newCheckCommand() *cobra.Command {
	var (
		timeout time.Duration
		page    string
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Decide whether a recorded history is linearizable",
		Long: `Decide whether a history is linearizable: whether one store, running each
operation once between its call and its return, could have given its results.
FILE, or - for standard input, has one JSON object a line:

  {"client":1,"op":"append","key":"k","value":"x","call":10,"return":12,"result":"old"}

Keys start missing. An operation with no "return", or with the status
KV_UNKNOWN, may or may not have happened.

A put that ran twice can hide, since it leaves what one run would. To test or
grade a server, use append with distinct values.

Exit status: 0 linearizable; 1 not; 2 a bad file; 3 undecided.`,
		Example: "  hapax bench --history run.jsonl\n  hapax check run.jsonl --html run.html",
		Args:    cobra.ExactArgs(1),
	}
	durationVar(cmd.Flags(), &timeout, "timeout", time.Minute, "give up as undecided after this long; 0 for never")
	cmd.Flags().StringVar(&page, "html", "", "draw the history in `FILE`")
	jsonVar(cmd.Flags(), &asJSON)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if sameFile(args[0], page) {
			return fmt.Errorf("--html %s would overwrite the history; name another file", page)
		}
		report, err := checkHistory(cmd, args[0], timeout)
		if err != nil {
			return err
		}
		if report.Operations == 0 {
			cmd.PrintErrln("hapax: the history is empty, so the verdict says nothing")
		}
		if asJSON {
			err = printJSON(cmd.OutOrStdout(), report)
		} else {
			_, err = fmt.Fprint(cmd.OutOrStdout(), report)
		}
		if page != "" {
			err = errors.Join(err, writeHistoryPage(cmd.Context(), page, report))
		}
		switch {
		case err != nil:
			return err
		case report.Verdict == history.NotLinearizable:
			return exitWith(exitNo, nil)
		case report.Verdict == history.Undecided:
			return exitWith(exitUnknown, errors.New("the search ran out of time or reached its limits: raise --timeout, or record revisions, distinct values and fewer calls at once to a key"))
		}
		return nil
	}
	return cmd
}

// writeHistoryPage stops at an interrupt, since a named pipe waits for its reader.
func writeHistoryPage(ctx context.Context, path string, report history.Report) error {
	var page bytes.Buffer
	if err := report.WriteHTML(&page); err != nil {
		return err
	}
	// The page of a search that was interrupted is still worth having.
	patient, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(outputGrace, giveUp) })()
	_, err := untilInterrupt(patient, func() (any, error) { return nil, os.WriteFile(path, page.Bytes(), 0o666) })
	return err
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

func checkHistory(cmd *cobra.Command, path string, timeout time.Duration) (history.Report, error) {
	input, err := openInput(cmd.Context(), path)
	if err != nil {
		return history.Report{}, err
	}
	defer input.Close()
	bar := progress.Start(cmd.ErrOrStderr(), "checking", 0)
	defer bar.Stop()
	bar.Note("reading " + path)
	ops, err := history.Read(input)
	if err != nil {
		return history.Report{}, fmt.Errorf("%s: %w", path, err)
	}
	bar.Note(fmt.Sprintf("ordering %d operations", len(ops)))
	ctx := cmd.Context()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return history.Check(ctx, ops), nil
}
