package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/kvprog"
)

func init() { register(newStatsCommand) }

type statsCommand struct {
	clientFlags
	watch    bool
	interval time.Duration
	count    int
}

func newStatsCommand() *cobra.Command {
	var s statsCommand
	cmd := &cobra.Command{
		Use:   "stats",
		Short: "Print the server's counters, or watch their rates",
		Args:  cobra.ExactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if s.interval == 0 {
				return errors.New("--interval must be above 0")
			}
			return s.withClient(func(client *kvprog.Client) error { return s.run(cmd, client) })
		},
	}
	s.add(cmd, defaultAddress)
	cmd.Flags().BoolVar(&s.watch, "watch", false, "keep printing, with each counter's change a second")
	durationVar(cmd.Flags(), &s.interval, "interval", time.Second, "time between two readings of --watch")
	numberVar(cmd.Flags(), &s.count, "count", 0, "end --watch after this many readings (default: at an interrupt)")
	return cmd
}

func (s *statsCommand) run(cmd *cobra.Command, client *kvprog.Client) error {
	out := cmd.OutOrStdout()
	tick := time.Tick(s.interval)
	var last reading
	for n := 1; ; n++ {
		stats, err := timed(cmd, &s.clientFlags, client.ServerStats)
		if s.watch && cmd.Context().Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		last = last.next(stats, time.Now())
		if s.json {
			err = printJSON(out, last)
		} else {
			err = last.print(out, n > 1)
		}
		if err != nil || !s.watch || n == s.count {
			return err
		}
		select {
		case <-tick:
		case <-cmd.Context().Done():
			return nil
		}
	}
}

// A reading is the counters at one time.
type reading struct {
	Epoch    uint64             `json:"epoch"`
	Counters map[string]uint64  `json:"counters"`
	Rates    map[string]float64 `json:"rates,omitempty"`

	names []string // in the server's order
	at    time.Time
}

// next has rates unless the epoch has changed: after a restart or a failover,
// the counters are not those of the last reading.
func (last reading) next(stats kvprog.KVStats, at time.Time) reading {
	r := reading{Epoch: stats.Epoch, Counters: map[string]uint64{}, Rates: map[string]float64{}, at: at}
	for _, c := range stats.Counters {
		r.names = append(r.names, c.Name)
		r.Counters[c.Name] = c.Value
		if before, ok := last.Counters[c.Name]; ok && last.Epoch == r.Epoch {
			r.Rates[c.Name] = float64(int64(c.Value-before)) / at.Sub(last.at).Seconds()
		}
	}
	return r
}

// print writes a table. On a terminal, a later one replaces the one before.
func (r reading) print(w io.Writer, later bool) error {
	var text strings.Builder
	if later && terminal.Is(w) {
		text.WriteString("\x1b[H\x1b[J")
	} else if later {
		text.WriteString("\n")
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "epoch\t%d\n", r.Epoch)
	for _, name := range r.names {
		fmt.Fprintf(table, "%s\t%d", terminal.Safe(name), r.Counters[name])
		if rate, ok := r.Rates[name]; ok {
			fmt.Fprintf(table, "\t%+12.1f/s", rate)
		}
		fmt.Fprintln(table)
	}
	table.Flush()
	_, err := io.WriteString(w, text.String())
	return err
}
