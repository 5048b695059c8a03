package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
)

// The first interrupt ends a command's context. This file makes that reach what
// knows no context: pipes that are quiet, and long computations.

var errInterrupted error = interruption{}

// An interruption matches [context.Canceled], as the error of other interrupted work does.
type interruption struct{}

func (interruption) Error() string { return "interrupted" }
func (interruption) Unwrap() error { return context.Canceled }

// outputGrace is how long a write may wait for its reader after an interrupt. Some
// commands print a report then, so writes cannot simply fail.
const outputGrace = time.Second

// signalEcho is how long further signals count as the first. GNU timeout signals its
// child, and then the child's process group.
const signalEcho = 200 * time.Millisecond

// catchInterrupt returns a context that the first signal ends. A second one kills.
func catchInterrupt() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() { time.AfterFunc(signalEcho, stop) })
	return ctx
}

// untilInterrupt returns what work returns, or errInterrupted as soon as ctx ends.
// The work then runs on until the process exits, so it must have nothing to clean up.
func untilInterrupt[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var result, none T
	if ctx.Err() != nil {
		return none, errInterrupted
	}
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, errInterrupted
	}
}

// abandonAtInterrupt is untilInterrupt for a whole command.
func abandonAtInterrupt(cmd *cobra.Command) {
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, err := untilInterrupt(cmd.Context(), func() (any, error) { return nil, run(cmd, args) })
		return err
	}
}

// An input is a file whose reads fail with errInterrupted once ctx has ended.
type input struct {
	ctx     context.Context
	file    *os.File
	size    int64 // 0 if it is not known
	regular bool
	buffer  []byte // an abandoned read may still fill this, but never the caller's
}

// openInput opens the file that an operand names, where "-" is standard input.
func openInput(ctx context.Context, name string) (*input, error) {
	in := &input{ctx: ctx, file: os.Stdin}
	if name != "-" {
		// Opening a named pipe waits for its writer.
		file, err := untilInterrupt(ctx, func() (*os.File, error) { return os.Open(name) })
		if err != nil {
			return nil, err
		}
		in.file = file
	}
	if info, err := in.file.Stat(); err == nil && info.Mode().IsRegular() {
		in.size = info.Size()
		in.regular = true
	}
	return in, nil
}

func (in *input) Read(p []byte) (int, error) {
	switch {
	case in.ctx.Err() != nil:
		return 0, errInterrupted
	case in.regular:
		return in.file.Read(p)
	case in.buffer == nil:
		in.buffer = make([]byte, 64<<10) // what a pipe holds
	}
	buffer := in.buffer[:min(len(p), len(in.buffer))]
	n, err := untilInterrupt(in.ctx, func() (int, error) { return in.file.Read(buffer) })
	return copy(p, buffer[:n]), err
}

func (in *input) Close() error {
	if in.file == os.Stdin {
		return nil
	}
	return in.file.Close()
}

// readStdin reads standard input, up to limit bytes.
func readStdin(ctx context.Context, limit int64) ([]byte, error) {
	return untilInterrupt(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(os.Stdin, limit)) })
}

// A pipeOutput gives up on a reader that has stalled, once ctx has ended.
type pipeOutput struct {
	ctx       context.Context
	pipe      io.Writer
	abandoned atomic.Bool
}

// interruptibleOutput leaves a terminal as it is, so that it is still known for one.
func interruptibleOutput(ctx context.Context, file *os.File) io.Writer {
	if info, err := file.Stat(); err != nil || info.Mode().IsRegular() || terminal.Is(file) {
		return file
	}
	return &pipeOutput{ctx: ctx, pipe: file}
}

func (o *pipeOutput) Write(p []byte) (int, error) {
	if o.abandoned.Load() {
		return 0, errInterrupted
	}
	patience, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	stop := context.AfterFunc(o.ctx, func() { time.AfterFunc(outputGrace, giveUp) })
	defer stop()
	n, err := untilInterrupt(patience, func() (int, error) { return o.pipe.Write(p) })
	if err == errInterrupted {
		o.abandoned.Store(true)
	}
	return n, err
}

// surviveBrokenPipes makes a write to a closed standard output or error fail, where
// it would kill the process. Unlike an ignored signal, children do not inherit this.
func surviveBrokenPipes() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
}
