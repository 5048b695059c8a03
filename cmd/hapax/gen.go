package main

import (
	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/gencmd"
)

func init() { register(newGenCommand) }

func newGenCommand() *cobra.Command {
	var f gencmd.Flags
	cmd := &cobra.Command{
		Use:   "gen [flags] FILE.x...",
		Short: "Generate Go code or a Wireshark dissector from .x files",
		Long:  gencmd.Description,
		Example: `  hapax gen --package mount --out mount_gen.go /usr/include/rpcsvc/mount.x
  hapax gen --package key -D MAXNETNAMELEN=255 /usr/include/rpcsvc/key_prot.x
  hapax gen --lang lua --port 7411 --out kv.lua kv.x`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions([]string{"x"}, cobra.ShellCompDirectiveFilterFileExt),
		RunE:              func(cmd *cobra.Command, files []string) error { return f.Run(files, cmd.OutOrStdout()) },
	}
	f.Define(cmd.Flags())
	languages := cobra.FixedCompletions([]string{"go", "lua"}, cobra.ShellCompDirectiveNoFileComp)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("lang", languages))
	return cmd
}
