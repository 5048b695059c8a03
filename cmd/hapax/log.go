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

	log    *slog.Logger
	queues []*logQueue
}

func (f *logFlags) add(cmd *cobra.Command) {
	choiceVar(cmd, &f.format, "log-format", "form of the log, on standard error", "text", "json")
	cmd.Flags().TextVar(&f.level, "log-level", slog.LevelInfo, "least `LEVEL` to log: debug, info, warn or error")
}

// logger returns a log that limits the rate of repeated complaints, and that never
// holds up its callers. The command must end with lastWords.
func (f *logFlags) logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: f.level}
	queue := f.queue(w)
	var handler slog.Handler = slog.NewTextHandler(queue, options)
	if f.format == "json" {
		handler = slog.NewJSONHandler(queue, options)
	}
	log := slog.New(ratelog.New(handler))
	queue.onLoss = func(lines int) { log.Warn("the log's reader fell behind", "left_out", lines) }
	f.log = log
	return log
}

// queue returns w for a command that must outlast w's reader.
func (f *logFlags) queue(w io.Writer) *logQueue {
	surviveBrokenPipes()
	queue := &logQueue{out: w}
	f.queues = append(f.queues, queue)
	return queue
}

// lastWords reports the error that ends a command, in the log's format, and gives the
// log's reader a moment to catch up.
func (f *logFlags) lastWords(cmd *cobra.Command, err error) error {
	if f.log == nil {
		f.logger(cmd.ErrOrStderr())
	}
	f.flush()
	if err == nil {
		return nil
	}
	defer f.flush()
	if f.format == "json" {
		f.log.Error("stopping", "error", err)
		return exitWith(exitFailed, nil)
	}
	return exitWith(report(f.queue(cmd.ErrOrStderr()), err), nil)
}

func (f *logFlags) flush() {
	for _, queue := range f.queues {
		queue.wait(lastLogPatience)
	}
}
