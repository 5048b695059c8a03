package main

import (
	"github.com/spf13/pflag"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// specVar defines -D and -I, for a command that reads .x files.
func specVar(flags *pflag.FlagSet, opts *idl.Options) {
	flags.StringArrayVarP(&opts.Defines, "define", "D", nil, "define a macro for the .x files, as `NAME[=VALUE]` (repeatable)")
	flags.StringArrayVarP(&opts.IncludeDirs, "include-dir", "I", nil, "look for #include files in `DIR` too (repeatable)")
}
