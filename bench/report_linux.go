package main

import (
	"fmt"
	"io"
	"math"
	"slices"
)

// figures describe a turn, as rpcload reports it, or sum up a server's turns.
type figures struct {
	CallsPerSecond float64 `json:"calls_per_s"`
	P50            float64 `json:"p50_us"`
	P99            float64 `json:"p99_us"`
	P999           float64 `json:"p999_us"`
	Retransmits    int     `json:"retransmits"`
	LoadCPU        float64 `json:"cpu"`
	Busy           float64 `json:"busy"`
	ServerCPU      float64 `json:"server_cpu"`
	ServerPerCall  float64 `json:"server_us_per_call"`
	PeakRSS        float64 `json:"peak_rss_mb"`
	GeneratorBound bool    `json:"generator_bound"`
}

// A result is the outcome of one workload. Its maps are by contestant.
type result struct {
	Servers map[string]figures   `json:"servers"`
	Ratios  map[string]float64   `json:"ratios"` // the median of Rounds
	Rounds  map[string][]float64 `json:"rounds"` // hapax's rate over the rival's, sorted
}

func resultOf(rounds []round) result {
	r := result{map[string]figures{}, map[string]float64{}, map[string][]float64{}}
	for name := range rounds[0] {
		var turns []figures
		var ratios []float64
		for _, round := range rounds {
			turns = append(turns, round[name]...)
			ratios = append(ratios, rounded(meanRate(round["hapax"])/meanRate(round[name]), 3))
		}
		r.Servers[name] = summarise(turns)
		if name != "hapax" {
			slices.Sort(ratios)
			r.Rounds[name] = ratios
			r.Ratios[name] = median(ratios)
		}
	}
	return r
}

func summarise(turns []figures) figures {
	typical := func(figure func(figures) float64) float64 {
		var values []float64
		for _, turn := range turns {
			values = append(values, figure(turn))
		}
		slices.Sort(values)
		return median(values)
	}
	s := figures{
		CallsPerSecond: math.Round(meanRate(turns)),
		P50:            typical(func(f figures) float64 { return f.P50 }),
		P99:            typical(func(f figures) float64 { return f.P99 }),
		P999:           typical(func(f figures) float64 { return f.P999 }),
		LoadCPU:        typical(func(f figures) float64 { return f.LoadCPU }),
		Busy:           typical(func(f figures) float64 { return f.Busy }),
		ServerCPU:      typical(func(f figures) float64 { return f.ServerCPU }),
		ServerPerCall:  typical(func(f figures) float64 { return f.ServerPerCall }),
	}
	for _, turn := range turns {
		s.Retransmits += turn.Retransmits
		s.PeakRSS = max(s.PeakRSS, turn.PeakRSS)
	}
	s.GeneratorBound = s.Busy >= 0.9
	return s
}

func meanRate(turns []figures) float64 {
	var sum float64
	for _, turn := range turns {
		sum += turn.CallsPerSecond
	}
	return sum / float64(len(turns))
}

func median(sorted []float64) float64 {
	return rounded((sorted[(len(sorted)-1)/2]+sorted[len(sorted)/2])/2, 3)
}

func rounded(x float64, decimals int) float64 {
	return math.Round(x*math.Pow10(decimals)) / math.Pow10(decimals)
}

// The columns have fixed widths, so that each workload can be printed as it ends.
func printHeader(out io.Writer) {
	fmt.Fprintf(out, "%-16s %-10s %9s %7s %11s %7s %7s %7s %7s %6s %4s %4s %5s\n",
		"workload", "server", "calls/s", "hapax/x", "range", "p50", "p99", "p99.9", "cpu", "rss", "retx", "srv", "gen")
}

func (r result) print(out io.Writer, workload string, names []string) {
	for _, name := range names {
		s := r.Servers[name]
		var ratio, spread string
		if rounds := r.Rounds[name]; rounds != nil {
			ratio = fmt.Sprintf("%.2f", r.Ratios[name])
			spread = fmt.Sprintf("%.2f-%.2f", rounds[0], rounds[len(rounds)-1])
		}
		busy := fmt.Sprintf("%.0f%%", 100*s.Busy)
		if s.GeneratorBound {
			busy = "*" + busy
		}
		fmt.Fprintf(out, "%-16s %-10s %9.0f %7s %11s %7.1f %7.1f %7.1f %7.2f %6.1f %4d %3.0f%% %5s\n",
			workload, name, s.CallsPerSecond, ratio, spread, s.P50, s.P99, s.P999,
			s.ServerPerCall, s.PeakRSS, s.Retransmits, 100*s.ServerCPU, busy)
	}
	fmt.Fprintln(out)
}
