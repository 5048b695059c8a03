package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/kvprog"
)

func init() { register(newIDCommand) }

func newIDCommand() *cobra.Command {
	var flags clientFlags
	cmd := &cobra.Command{
		Use:   "id",
		Short: "Print an id above every id that the store has handed out",
		Args:  cobra.ExactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return flags.withClient(func(client *kvprog.Client) error {
				id, err := timed(cmd, &flags, client.NextID)
				if err != nil {
					return err
				}
				if flags.json {
					return printJSON(cmd.OutOrStdout(), map[string]uint64{"id": id})
				}
				_, err = fmt.Fprintln(cmd.OutOrStdout(), id)
				return err
			})
		},
	}
	flags.add(cmd, defaultAddress)
	return cmd
}
