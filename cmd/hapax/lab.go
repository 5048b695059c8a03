package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/lab"
	"github.com/hapax-rpc/hapax/cmd/internal/progress"
)

func init() { register(newLabCommand) }

const allSchemes lab.Scheme = "all"

func newLabCommand() *cobra.Command {
	var (
		config lab.Config
		asJSON bool
		menu   strings.Builder
	)
	for _, entry := range lab.Names() {
		name, title, _ := strings.Cut(entry, "\t")
		fmt.Fprintf(&menu, "  %-17s %s\n", name, title)
	}
	cmd := &cobra.Command{
		Use:   "lab [NAME]",
		Short: "See a retry go wrong, and see each cure",
		Long: `Run retransmission experiments on the real server, proxy and client, over
loopback sockets, and report what happened. With no NAME, all but the last two run.

` + menu.String() + `
Exit status: 0 if every run ended as expected, violations included; 1 if not.`,
		Example:           "  hapax lab\n  hapax lab new-port --scheme drc\n  hapax lab --out report",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions(lab.Names(), cobra.ShellCompDirectiveNoFileComp),
	}
	choiceVar(cmd, &config.Scheme, "scheme", "run under this scheme only", append([]lab.Scheme{allSchemes}, lab.Schemes...)...)
	numberVar(cmd.Flags(), &config.Seed, "seed", 1, "seed of the random faults and calls")
	cmd.Flags().StringVar(&config.Out, "out", "", "write a report, and each run's history, capture and diagram, into `DIR`")
	jsonVar(cmd.Flags(), &asJSON)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		config.Name = strings.Join(args, "")
		if config.Scheme == allSchemes {
			config.Scheme = ""
		}
		config.Executable, err = os.Executable()
		if err != nil {
			return err
		}
		bar := progress.Start(cmd.ErrOrStderr(), "experimenting", 0)
		config.Progress = func(done, total int) { bar.Note(fmt.Sprintf("%d of %d runs", done, total)) }
		results, err := lab.Run(cmd.Context(), config)
		bar.Stop()
		if err != nil {
			return err
		}
		if asJSON {
			err = printJSON(cmd.OutOrStdout(), results)
		} else {
			_, err = fmt.Fprint(cmd.OutOrStdout(), results)
		}
		if config.Out != "" {
			cmd.PrintErrln("The report is", filepath.Join(config.Out, lab.ReportFile))
		}
		if err == nil && !results.AsExpected() {
			return exitWith(exitNo, nil)
		}
		return err
	}
	return cmd
}
