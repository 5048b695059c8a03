// Command etcd times three hapax nodes beside three of etcd, on one machine. Each is
// called at its leader, through its own Go client, on one connection. They take turns.
//
// It is a module of its own, so that etcd stays out of hapax's go.mod:
//
//	cd bench/etcd && go run .
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"
)

var (
	etcdPath  = flag.String("etcd", "", "the etcd server to run (default: build the one in go.mod)")
	hapaxPath = flag.String("hapax", "", "the hapax command to run (default: build this tree's)")
	rounds    = flag.Int("rounds", 5, "turns that each takes at each workload")
	turn      = flag.Duration("turn", time.Second, "the length of a turn")
)

const keyCount, valueSize = 2000, 64

// A store is a running cluster, and a client of its leader.
type store interface {
	put(ctx context.Context, key string, value []byte) error
	get(ctx context.Context, key string) ([]byte, error)
}

type workload struct {
	name     string
	inFlight int
	call     func(ctx context.Context, s store, i int) error
}

var keys, values = makeData()

func makeData() (keys []string, values [][]byte) {
	for i := range keyCount {
		keys = append(keys, fmt.Sprintf("key:%012d", i))
		values = append(values, fmt.Appendf(nil, "%0*d", valueSize, i))
	}
	return keys, values
}

func put(ctx context.Context, s store, i int) error { return s.put(ctx, keys[i], values[i]) }

func get(ctx context.Context, s store, i int) error {
	value, err := s.get(ctx, keys[i])
	if err == nil && !bytes.Equal(value, values[i]) {
		err = fmt.Errorf("%s has the wrong value %q", keys[i], value)
	}
	return err
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if *rounds < 1 {
		return errors.New("-rounds must be 1 or more")
	}
	dir, err := os.MkdirTemp("", "hapax-etcd-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	machine := &machine{dir: dir}
	defer machine.stop()
	ours, err := startHapax(ctx, machine)
	if err != nil {
		return err
	}
	theirs, err := startEtcd(ctx, machine)
	if err != nil {
		return err
	}
	if err := errors.Join(fill(ctx, ours), fill(ctx, theirs)); err != nil {
		return err
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "CALL\tIN FLIGHT\thapax/s\tetcd %s/s\tRATIO\tRANGE\n", theirs.version)
	for _, w := range []workload{{"PUT", 1, put}, {"PUT", 64, put}, {"GET", 1, get}, {"GET", 64, get}} {
		var ourRates, theirRates, ratios []float64
		for range *rounds {
			ourRate, ourErr := w.rate(ctx, ours)
			theirRate, theirErr := w.rate(ctx, theirs)
			if err := errors.Join(ourErr, theirErr); err != nil {
				return err
			}
			ourRates = append(ourRates, ourRate)
			theirRates = append(theirRates, theirRate)
			ratios = append(ratios, ourRate/theirRate)
		}
		fmt.Fprintf(table, "%s\t%d\t%.0f\t%.0f\t%.2f\t%.2f to %.2f\n",
			w.name, w.inFlight, median(ourRates), median(theirRates), median(ratios), slices.Min(ratios), slices.Max(ratios))
	}
	return table.Flush()
}

func fill(ctx context.Context, s store) error {
	var callers errgroup.Group
	callers.SetLimit(64)
	for i := range keyCount {
		callers.Go(func() error { return put(ctx, s, i) })
	}
	return callers.Wait()
}

// rate takes one turn, and returns the calls a second.
func (w workload) rate(ctx context.Context, s store) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, *turn+time.Minute)
	defer cancel()
	var calls atomic.Int64
	var callers errgroup.Group
	began := time.Now()
	for range w.inFlight {
		callers.Go(func() error {
			for time.Since(began) < *turn {
				if err := w.call(ctx, s, rand.N(keyCount)); err != nil {
					return err
				}
				calls.Add(1)
			}
			return nil
		})
	}
	err := callers.Wait()
	return float64(calls.Load()) / time.Since(began).Seconds(), err
}

func median(figures []float64) float64 { return slices.Sorted(slices.Values(figures))[len(figures)/2] }
