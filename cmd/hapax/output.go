package main

import (
	"encoding/json"
	"io"

	"github.com/spf13/pflag"
)

// jsonVar defines --json.
func jsonVar(flags *pflag.FlagSet, target *bool) {
	flags.BoolVar(target, "json", false, "print the result as JSON")
}

// printJSON writes value as one line.
func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
