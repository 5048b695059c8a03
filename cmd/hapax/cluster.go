package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
)

func init() { register(newClusterCommand) }

func newClusterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "Show and change the members of a cluster",
		Long: `Show and change the members of a cluster.

These commands call the addresses that the nodes have for each other, and not
those for clients. Any one node that is up will do.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("say what to do: hapax cluster status, add or remove")
		},
	}
	cmd.AddCommand(
		clusterCommand(&cobra.Command{
			Use:     "status",
			Short:   "List the members; exit with 1 if none leads, or one is stuck",
			Example: "  hapax cluster status --cluster 127.0.0.1:7511",
			Args:    cobra.ExactArgs(0),
		}, 10*time.Second, "", nil),
		clusterCommand(&cobra.Command{
			Use:     "add NAME=HOST:PORT",
			Short:   "Add a node that has been started with an empty directory, and wait until it has caught up",
			Example: "  hapax cluster add d=127.0.0.1:7514 --cluster 127.0.0.1:7511",
			Args:    cobra.ExactArgs(1),
		}, 10*time.Minute, "added", addNode),
		clusterCommand(&cobra.Command{
			Use:     "remove NAME",
			Short:   "Remove a node for good",
			Example: "  hapax cluster remove c --cluster 127.0.0.1:7511",
			Args:    cobra.ExactArgs(1),
		}, 10*time.Second, "removed", kvserver.Cluster.Remove),
	)
	return cmd
}

func addNode(c kvserver.Cluster, ctx context.Context, entry string) error {
	name, address, named := cutNode(entry)
	if !named {
		return fmt.Errorf("cannot add %q: want NAME=HOST:PORT, as in the node's own --cluster", entry)
	}
	return c.Add(ctx, name, address)
}

// clusterCommand completes a command that makes a change, or else lists the members.
func clusterCommand(cmd *cobra.Command, timeout time.Duration, done string, change func(kvserver.Cluster, context.Context, string) error) *cobra.Command {
	var nodes []string
	var tls tlsFlags
	var asJSON bool
	cmd.Flags().StringSliceVar(&nodes, "cluster", nil, "the servers' --cluster, or just the `HOST:PORT` of some nodes in it")
	durationVar(cmd.Flags(), &timeout, "timeout", timeout, "give up after this long")
	jsonVar(cmd.Flags(), &asJSON)
	tls.addClientFlags(cmd.Flags())

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var c kvserver.Cluster
		c.Addresses, err = parseNodes(nodes, true)
		switch {
		case err != nil:
			return err
		case len(c.Addresses) == 0:
			return errors.New("give --cluster: the same list as the servers have, or one HOST:PORT of it")
		case timeout == 0:
			return errors.New("--timeout must be above 0")
		}
		c.TLS, err = untilInterrupt(cmd.Context(), tls.clientConfig) // a key may come through a pipe
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
		defer cancel()
		if change == nil {
			members, err := c.Members(ctx)
			if err != nil {
				return err
			}
			return showMembers(cmd.OutOrStdout(), members, asJSON)
		}
		err = change(c, ctx, args[0])
		if errors.Is(err, kvprog.ErrUnknownOutcome) {
			return exitWith(exitUnknown, fmt.Errorf("the change is not finished (%w); see 'hapax cluster status', and run this again", err))
		}
		if err != nil {
			return err
		}
		name, _, _ := cutNode(args[0])
		return printOutcome(func() error {
			if asJSON {
				return printJSON(cmd.OutOrStdout(), map[string]string{done: name})
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), done, terminal.Safe(name))
			return err
		})
	}
	return cmd
}

type memberJSON struct {
	Name         string `json:"name"`
	Address      string `json:"address"`
	State        string `json:"state"`
	Voter        bool   `json:"voter"`
	Term         uint64 `json:"term"`
	LastIndex    uint64 `json:"last_index"`
	AppliedIndex uint64 `json:"applied_index"`
	Version      string `json:"version"`
	NewestFormat int    `json:"newest_format"`
	AgreedFormat int    `json:"agreed_format"`
	Progress     string `json:"progress"`
	LagEntries   uint64 `json:"lag_entries"`
	LagMs        int64  `json:"lag_ms"`
	Error        string `json:"error,omitempty"`
}

// laggingAfter is for how long a follower may lack committed entries and still be
// called current. Under load one always lacks the last few.
const laggingAfter = 2 * time.Second

func describeMember(m kvserver.Member) memberJSON {
	row := memberJSON{
		Name: m.Name, Address: m.Address, State: "follower", Voter: m.Voter,
		Term: m.Term, LastIndex: m.LastIndex, AppliedIndex: m.AppliedIndex,
		Version: m.Version, NewestFormat: m.NewestFormat, AgreedFormat: m.AgreedFormat,
		Progress: "current", LagEntries: m.Lag.Entries, LagMs: m.Lag.Time.Milliseconds(),
	}
	switch {
	case m.Err != nil:
		row.State = "unreachable"
		row.Error = m.Err.Error()
	case !m.Voter:
		row.State = "joining"
	case m.Leader:
		row.State = "leader"
	}
	switch {
	case m.Lag.Stuck:
		row.Progress = "stuck"
	case m.Lag.Time > laggingAfter:
		row.Progress = "lagging"
	}
	return row
}

// showMembers prints the members, and fails if none leads or one is stuck.
func showMembers(w io.Writer, members []kvserver.Member, asJSON bool) (err error) {
	var status struct {
		Leader  string       `json:"leader"`
		Members []memberJSON `json:"members"`
	}
	var leader kvserver.Member
	var trouble error
	for _, m := range members {
		if m.Leader && m.Voter && m.Term > leader.Term {
			leader = m
		}
	}
	for _, m := range members {
		row := describeMember(m)
		if leader.NewestFormat < 2 || m.Err != nil { // only such a leader tells of its followers
			row.Progress = "unknown"
		}
		if row.Progress == "stuck" {
			trouble = fmt.Errorf("node %s is up, but takes no entries from the leader: see the logs of both", terminal.Safe(m.Name))
		}
		status.Members = append(status.Members, row)
	}
	status.Leader = leader.Name
	if leader.Name == "" {
		trouble = errors.New("the cluster has no leader: a majority of its voters must be up")
	}
	if asJSON {
		err = printJSON(w, status)
	} else {
		err = printMembers(w, status.Members)
	}
	if err == nil && trouble != nil {
		return exitWith(exitNo, trouble)
	}
	return err
}

func printMembers(w io.Writer, members []memberJSON) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tADDRESS\tSTATE\tTERM\tLOG\tAPPLIED\tFORMAT\tVERSION\tPROGRESS")
	for _, m := range members {
		progress := m.Progress
		if progress == "lagging" || progress == "stuck" {
			progress += fmt.Sprintf(", %d behind for %ds", m.LagEntries, m.LagMs/1000)
		}
		figures := fmt.Sprintf("%d\t%d\t%d\t%d\t%s\t%s", m.Term, m.LastIndex, m.AppliedIndex, m.AgreedFormat, terminal.Safe(m.Version), progress)
		if m.Error != "" {
			figures = "-\t-\t-\t-\t-\t" + terminal.Safe(m.Error)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", terminal.Safe(m.Name), terminal.Safe(m.Address), m.State, figures)
	}
	return table.Flush()
}
