package main

import (
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/internal/ratelog"
)

// logFlags are --log-format and --log-level.
type logFlags struct {
	format string
	level  slog.Level
}

func (f *logFlags) add(cmd *cobra.Command) {
	choiceVar(cmd, &f.format, "log-format", "form of the log, on standard error", "text", "json")
	cmd.Flags().TextVar(&f.level, "log-level", slog.LevelInfo, "least `LEVEL` to log: debug, info, warn or error")
}

// logger limits the rate of repeated complaints.
func (f *logFlags) logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: f.level}
	if f.format == "json" {
		return slog.New(ratelog.New(slog.NewJSONHandler(w, options)))
	}
	return slog.New(ratelog.New(slog.NewTextHandler(w, options)))
}

// lastWords logs the error that ends a command, if the log is read by a program.
func (f *logFlags) lastWords(cmd *cobra.Command, err error) error {
	if err == nil || f.format != "json" {
		return err
	}
	f.logger(cmd.ErrOrStderr()).Error("stopping", "error", err)
	return exitWith(exitFailed, nil)
}
