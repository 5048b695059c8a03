package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
)

// A workload is a pattern of calls, and the servers that hapax meets under it.
type workload struct {
	name           string
	transport      string
	sockets, depth int
	op             string
	rivals         []string
	xids           string // in place of --xids
	durable, large bool
}

var (
	udpRivals = []string{"floor", "tirpc", "ntirpc"}
	tcpRivals = []string{"floor", "tirpc", "ntirpc", "redis"}
	spinning  = []string{"floor-spin"}
	redis     = []string{"redis"}

	workloads = []workload{
		{name: "udp-1", transport: "udp", sockets: 1, depth: 1, op: "put", rivals: slices.Concat(spinning, udpRivals)},
		{name: "udp-many", transport: "udp", sockets: 64, depth: 1, op: "put", rivals: udpRivals},
		{name: "udp-deep", transport: "udp", sockets: 4, depth: 32, op: "put", rivals: udpRivals},
		{name: "udp-get", transport: "udp", sockets: 64, depth: 1, op: "get", rivals: udpRivals},
		{name: "tcp-1", transport: "tcp", sockets: 1, depth: 1, op: "put", rivals: slices.Concat(spinning, tcpRivals)},
		{name: "tcp-many", transport: "tcp", sockets: 64, depth: 1, op: "put", rivals: tcpRivals},
		{name: "tcp-deep", transport: "tcp", sockets: 4, depth: 32, op: "put", rivals: tcpRivals},
		{name: "tcp-deep-swapped", transport: "tcp", sockets: 4, depth: 32, op: "put", rivals: redis, xids: "swapped"},
		{name: "tcp-deep-random", transport: "tcp", sockets: 4, depth: 32, op: "put", rivals: redis, xids: "random"},
		{name: "durable", transport: "tcp", sockets: 64, depth: 1, op: "session-put", rivals: []string{"floor", "redis"}, durable: true},
		{name: "large-put", transport: "tcp", sockets: 1, depth: 1, op: "put", rivals: redis, large: true},
		{name: "large-get", transport: "tcp", sockets: 1, depth: 1, op: "get", rivals: redis, large: true},
	}
)

type options struct {
	hapax, before, beforeCommit string
	workloads                   []workload
	rounds, turns               int
	seconds, warmup             float64
	xids                        string
	json                        bool
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	o, err := parseFlags(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	}
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}

	// A signal unwinds, so that no server is left behind.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, unix.SIGTERM, unix.SIGPIPE)
	defer stop()
	err = run(ctx, o, os.Stdout)
	if ctx.Err() != nil {
		log.Fatal(context.Cause(ctx))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func parseFlags(args []string) (options, error) {
	var names []string
	for _, w := range workloads {
		names = append(names, w.name)
	}

	var o options
	flags := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.StringVar(&o.hapax, "hapax", "", "the `path` of the hapax binary (default: build this module's)")
	flags.StringVar(&o.before, "before", "", "the `path` of another hapax binary, as a rival")
	flags.StringVar(&o.beforeCommit, "before-commit", "", "a git `revision` to build, in place of --before")
	only := flags.StringSlice("only", names, "the `workloads` to run")
	flags.StringVar(&o.xids, "xids", "up", "the `order` of XIDs: up, swapped or random")
	flags.IntVar(&o.rounds, "rounds", 3, "fresh sets of servers")
	flags.IntVar(&o.turns, "turns", 30, "turns of each server in a round")
	flags.Float64Var(&o.seconds, "seconds", 0.04, "the length of a turn")
	flags.Float64Var(&o.warmup, "warmup", 2, "seconds of load on hapax before its first turn")
	flags.BoolVar(&o.json, "json", false, "print JSON instead of the table")
	if err := flags.Parse(args); err != nil {
		return o, err
	}

	for _, name := range *only {
		i := slices.Index(names, strings.TrimSpace(name))
		if i < 0 {
			return o, fmt.Errorf("there is no workload %q; choose from %s", name, strings.Join(names, ", "))
		}
		o.workloads = append(o.workloads, workloads[i])
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; name workloads with --only", flags.Arg(0))
	case !slices.Contains([]string{"up", "swapped", "random"}, o.xids):
		return o, fmt.Errorf("--xids is %q, but must be up, swapped or random", o.xids)
	case o.rounds <= 0 || o.turns <= 0 || !(o.seconds > 0):
		return o, errors.New("--rounds, --turns and --seconds must be positive")
	case o.before != "" && o.beforeCommit != "":
		return o, errors.New("give --before or --before-commit, not both")
	}
	return o, nil
}

func run(ctx context.Context, o options, out io.Writer) error {
	cores, err := twoCores()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "hapax-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	r := rig{options: o, dir: dir, serverCore: cores[0], loadCore: cores[1]}
	r.programs, err = build(ctx, dir, o)
	if err != nil {
		return err
	}

	if !o.json {
		printHeader(out)
	}
	results := map[string]result{}
	for _, w := range o.workloads {
		rounds, err := r.contest(ctx, w)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		results[w.name] = resultOf(rounds)
		if !o.json {
			results[w.name].print(out, w.name, r.contestants(w))
		}
	}
	if o.json {
		return json.NewEncoder(out).Encode(map[string]any{"workloads": results})
	}
	return nil
}

// twoCores returns the first two cores that this process may use.
func twoCores() ([]int, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	if allowed.Count() < 2 {
		return nil, errors.New("two cores are needed: one for the server and one for the load")
	}
	var cores []int
	for core := 0; len(cores) < 2; core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, nil
}
