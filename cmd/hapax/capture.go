package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/oncrpc/capture"
)

// captureFlags are the flags of the commands that can write a capture.
type captureFlags struct {
	path  string
	limit int64
}

func (f *captureFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.path, "capture", "", "write every call and reply to `FILE` as pcapng; - is standard output")
	sizeVar(cmd.Flags(), &f.limit, "capture-limit", capture.DefaultLimit, "stop capturing at this size; 0 is no limit")
}

// onStdout reports whether standard output is the capture's alone.
func (f *captureFlags) onStdout() bool { return f.path == "-" }

// open starts the capture, or returns nil if none was asked for.
func (f *captureFlags) open(cmd *cobra.Command, log *slog.Logger) (*capture.Writer, error) {
	switch {
	case f.path == "":
		return nil, nil
	case f.limit != 0 && f.limit < capture.MinLimit:
		return nil, fmt.Errorf("--capture-limit must be at least %s, or 0 for no limit", formatSize(capture.MinLimit))
	case f.onStdout() && terminal.Is(cmd.OutOrStdout()):
		return nil, errors.New("--capture - would write binary data to the terminal; pipe it into 'wireshark -k -i -' or name a file")
	case f.onStdout():
		signal.Ignore(syscall.SIGPIPE) // or closing Wireshark would kill the server
		return capture.New(cmd.OutOrStdout(), f.limit, log), nil
	}
	w, err := capture.Create(f.path, f.limit, log)
	if err != nil {
		return nil, fmt.Errorf("cannot write the capture: %w; give --capture another path", err)
	}
	return w, nil
}
