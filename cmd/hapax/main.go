// Hapax is a KV server that runs a retried call once, and a set of tools for
// any ONC RPC protocol. Run "hapax --help" for its commands.
package main

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"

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
	ctx := catchInterrupt()
	root := newRoot()
	root.SetOut(interruptibleOutput(ctx, os.Stdout))
	root.SetErr(interruptibleOutput(ctx, os.Stderr))
	os.Exit(report(root.ErrOrStderr(), root.ExecuteContext(ctx)))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "hapax",
		Short: "An ONC RPC server that runs a retried call once, and tools to show it",
		Long: `An ONC RPC server that runs a retried call once, and tools to show it.

Many commands take a --scheme, which is how the server recognises a retry:

  drc      by its XID, in the duplicate-request cache, as with a stock client
  clerk    by its sequence number, under an id that the client chose
  session  by its sequence number, under an id that the server gave out

The environment variable HAPAX_SERVER is the default of --server, in every
command that calls a server.

Exit status: 0 done; 1 the result is a no, such as a missing key; 2 bad usage,
bad input or an unreachable server; 3 the outcome is unknown or undecided.`,
		Version:                    buildVersion(),
		Args:                       unknownCommand,
		RunE:                       func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		PersistentPreRunE:          serverFromEnvironment,
		SuggestionsMinimumDistance: 2,
		SilenceErrors:              true,
		SilenceUsage:               true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	for _, newCommand := range commands {
		cmd := newCommand()
		if cmd.Name() == "gen" { // it only computes, and writes its file last
			abandonAtInterrupt(cmd)
		}
		root.AddCommand(cmd)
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
		{"Study retries:", "lab audit explore sweep proxy bench check trace"},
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

// serverVariable names the environment variable that holds the server to call, unless --server does.
const serverVariable = "HAPAX_SERVER"

func serverFromEnvironment(cmd *cobra.Command, _ []string) error {
	address := os.Getenv(serverVariable)
	flag := cmd.Flags().Lookup("server")
	if address == "" || flag == nil || flag.Changed {
		return nil
	}
	if cmd.Name() == "trace" { // its --server is a filter, which would hide calls
		return nil
	}
	if err := cmd.Flags().Set("server", address); err != nil {
		return fmt.Errorf("%s: %w", serverVariable, err)
	}
	return nil
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
