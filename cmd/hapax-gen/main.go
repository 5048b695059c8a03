// Hapax-gen is "hapax gen" by itself, for use as a Go tool: it brings none of
// the server's dependencies into a go.mod.
//
//	go get -tool github.com/hapax-rpc/hapax/cmd/hapax-gen
//
//	//go:generate go tool hapax-gen --out tally_gen.go tally.x
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hapax-rpc/hapax/cmd/internal/gencmd"
	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
)

const usage = "hapax-gen [flags] FILE.x..."

func main() {
	if err := run(os.Args[1:]); err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			fmt.Fprintln(os.Stderr, "hapax-gen:", terminal.Safe(line))
		}
		os.Exit(2)
	}
}

func run(args []string) error {
	var flags gencmd.Flags
	set := pflag.NewFlagSet("hapax-gen", pflag.ContinueOnError)
	flags.Define(set)
	set.Usage = func() {
		fmt.Printf("%s\n\nUsage:\n  %s\n\nFlags:\n%s", gencmd.Description, usage, set.FlagUsages())
	}
	err := set.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		return nil
	case err != nil:
		return fmt.Errorf("%w; see 'hapax-gen --help'", err)
	case set.NArg() == 0:
		return fmt.Errorf("name a .x file; usage: %s", usage)
	}
	return flags.Run(set.Args(), os.Stdout)
}
