package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
)

// Exit statuses. An error that names none exits with exitFailed.
const (
	exitDone    = 0
	exitNo      = 1 // the result is a no: a missing key, a conflict, not linearizable
	exitFailed  = 2 // bad usage, bad input or an unreachable server
	exitUnknown = 3 // the outcome is unknown or undecided
)

type exitError struct {
	status int
	cause  error
}

// exitWith returns an error that ends the program with status. A nil cause
// prints nothing: it is for commands whose output has already said why.
func exitWith(status int, cause error) error { return &exitError{status, cause} }

func (e *exitError) Unwrap() error { return e.cause }

func (e *exitError) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

// report prints err, one line a cause, and returns the exit status.
func report(w io.Writer, err error) int {
	if err == nil {
		return exitDone
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintln(w, "hapax:", terminal.Safe(strings.TrimSuffix(line, "\n")))
	}
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.status
	}
	return exitFailed
}
