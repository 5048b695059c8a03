// Hapax is a KV server that runs a retried call once, and a set of tools for
// any ONC RPC protocol. Run "hapax --help" for its commands.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// version is set by the release build. Other builds report the module's.
var version string

var commands []func() *cobra.Command

// register adds a command. Each command's file calls it from init.
func register(newCommand func() *cobra.Command) {
	commands = append(commands, newCommand)
}

func main() {
	// The first signal cancels the command's context; a second one kills.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	os.Exit(report(os.Stderr, newRoot().ExecuteContext(ctx)))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "hapax",
		Short: "An ONC RPC server that runs a retried call once, and tools to show it",
		Long: `An ONC RPC server that runs a retried call once, and tools to show it.

Exit status: 0 done; 1 the answer is no; 2 bad usage, bad input or an
unreachable server; 3 the outcome is unknown or undecided.`,
		Version:                    buildVersion(),
		Args:                       unknownCommand,
		RunE:                       func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		SuggestionsMinimumDistance: 2,
		SilenceErrors:              true,
		SilenceUsage:               true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	for _, newCommand := range commands {
		root.AddCommand(newCommand())
	}
	groupCommands(root)
	root.InitDefaultCompletionCmd()
	explainUsage(root)
	return root
}

// groupCommands sorts the help by what a reader has come for.
func groupCommands(root *cobra.Command) {
	for _, group := range []struct{ title, names string }{
		{"Run a server:", "serve cluster backup restore stats"},
		{"Use its keys:", "get put append delete create swap list id"},
		{"Study retries:", "lab proxy bench check trace"},
		{"Work with any protocol:", "gen call info"},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range root.Commands() {
			if slices.Contains(strings.Fields(group.names), cmd.Name()) {
				cmd.GroupID = group.title
			}
		}
	}
}

// explainUsage makes every command answer wrong arguments with its usage line,
// and every group of commands refuse a name that it lacks.
func explainUsage(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		explainUsage(cmd)
		if !cmd.Runnable() {
			cmd.Args = unknownCommand
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		} else if check := cmd.Args; check != nil {
			cmd.Args = func(cmd *cobra.Command, args []string) error {
				if err := check(cmd, args); err != nil {
					return fmt.Errorf("%w; usage: %s", err, cmd.UseLine())
				}
				return nil
			}
		}
	}
}

func unknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	advice := fmt.Sprintf("see '%s --help'", cmd.CommandPath())
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		advice = "did you mean " + strings.Join(near, " or ") + "?"
	}
	return fmt.Errorf("unknown command %q; %s", args[0], advice)
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
