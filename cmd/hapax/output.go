package main

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/pflag"
)

// jsonVar defines --json.
func jsonVar(flags *pflag.FlagSet, target *bool) {
	flags.BoolVar(target, "json", false, "print the result as JSON")
}

// printOutcome runs print, which tells of a change that has been made. If that fails,
// as on a closed pipe, the status is exitUnknown: any other would invite a second run.
func printOutcome(print func() error) error {
	surviveBrokenPipes()
	if err := print(); err != nil {
		return exitWith(exitUnknown, fmt.Errorf("it ran, but its result is lost (%w); do not repeat it", err))
	}
	return nil
}

// printJSON writes value as one line.
func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
