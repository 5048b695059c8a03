package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/progress"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
)

func init() { register(newRestoreCommand) }

func newRestoreCommand() *cobra.Command {
	var flags copyFlags
	cmd := &cobra.Command{
		Use:   "restore --data DIR FILE",
		Short: "Make a data directory from a backup",
		Long: `Make the data directory DIR, which must be missing or empty, from the backup in
FILE ("-" for standard input). A damaged backup makes nothing.

The new store keeps the backup's clerks and drops its sessions. Its ids and
revisions go on from the Unix time in nanoseconds, so that none comes twice.

Run by root, it gives DIR to the user who owns DIR or the directory that it is in.`,
		Example: "  hapax restore --data /var/lib/hapax/data monday.hapax",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			backup, err := openInput(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			defer backup.Close()
			bar := progress.Start(cmd.ErrOrStderr(), "restoring", backup.size)
			summary, err := kvserver.Restore(cmd.Context(), flags.dir, io.TeeReader(backup, bar))
			bar.Stop()
			report := func() error { return flags.report(cmd.OutOrStdout(), "restored", summary, err) }
			if err != nil {
				return report()
			}
			return printOutcome(report)
		},
	}
	flags.define(cmd, "make the store in this `DIR`")
	return cmd
}
