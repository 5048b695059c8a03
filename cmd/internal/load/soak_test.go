package load

import (
	"flag"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/cmd/internal/process"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

var (
	soakLength = flag.Duration("soak", 3*time.Second, "how long the soak puts load on the server")
	soakRate   = flag.Int("soak-rate", 600, "the soak's calls a second")
)

const soakRounds = 30 // each with new clients

// The cache promises nothing about a retry from another port or under another XID.
var (
	cacheFaults = []string{
		"drop call p=0.02", "drop reply p=0.02", "duplicate call p=0.03", "duplicate reply p=0.02",
		"delay call p=0.02 by=50ms", "delay reply p=0.02 by=50ms",
	}
	allFaults = append([]string{"reset call p=0.005", "reset reply p=0.005", "new-port call p=0.01", "new-xid call p=0.02"}, cacheFaults...)
)

// What may not grow from the middle third of the soak to the last, beyond a
// tenth and a little noise. The first third fills the caches.
var soakGauges = []struct {
	name  string
	noise float64
}{
	{"process_resident_memory_bytes", 8 << 20},
	{"go_memstats_next_gc_bytes", 4 << 20}, // twice the live heap
	{"go_goroutines", 8},
	{"process_open_fds", 4},
}

func TestSoak(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the server reports its memory and descriptors on Linux")
	}
	dir := t.TempDir()
	server, err := process.Serve(t.Context(), testenv.Hapax(t),
		"--data", filepath.Join(dir, "data"), "--metrics", "127.0.0.1:0", "--lease", "1m", "--drc-ttl", "1m")
	check(t, err)
	defer server.Kill()
	metrics := regexp.MustCompile(`http://\S+/metrics`).FindString(server.Output())
	file, err := os.Create(filepath.Join(dir, "history"))
	check(t, err)
	defer file.Close()

	burst(t, server.Address)
	recorder := history.NewRecorder(file)
	configs := soakConfigs(t, server.Address, recorder)
	samples := map[string][]float64{}
	for round := range soakRounds {
		soakRound(t, configs, uint64(round))
		page := scrapeWhenQuiet(t, metrics)
		for _, gauge := range soakGauges {
			samples[gauge.name] = append(samples[gauge.name], valueOf(t, page, gauge.name))
		}
	}

	for _, gauge := range soakGauges {
		var medians []float64
		for third := range slices.Chunk(samples[gauge.name], soakRounds/3) {
			medians = append(medians, slices.Sorted(slices.Values(third))[len(third)/2])
		}
		t.Logf("%s: medians of the thirds %.0f, rounds %.0f", gauge.name, medians, samples[gauge.name])
		if medians[2] > 1.1*medians[1]+gauge.noise {
			t.Errorf("%s grows", gauge.name)
		}
	}
	page := scrapeWhenQuiet(t, metrics)
	for _, name := range []string{"hapax_drc_hits_total", "hapax_replays_total"} {
		t.Logf("%s %.0f", name, valueOf(t, page, name))
		if valueOf(t, page, name) == 0 {
			t.Error("the faults caused no replay")
		}
	}
	check(t, server.Stop())

	check(t, recorder.Flush())
	_, err = file.Seek(0, io.SeekStart)
	check(t, err)
	ops, err := history.Read(file)
	check(t, err)
	report := history.Check(t.Context(), ops)
	t.Log(report.String())
	if report.Verdict != history.Linearizable {
		t.Fail()
	}
}

// burst takes the server's bounded pools, of UDP buffers and of workers, to their
// full size. Otherwise they get there in steps, at each stall of the machine, and
// the steps look like a leak.
func burst(t *testing.T, server string) {
	_, err := Run(t.Context(), Config{
		Network: "udp", Addresses: []string{server}, Dialer: kvprog.Dialer{Scheme: kvprog.SchemeDRC},
		Connections: 4, Depth: 128, Calls: 10_000,
	})
	check(t, err)
}

// soakConfigs has every scheme on each transport, all on the same keys.
func soakConfigs(t *testing.T, server string, recorder *history.Recorder) (configs []Config) {
	mix, err := ParseMix("get=6,put=3,append=6,delete,create,swap=2,id")
	check(t, err)
	for _, scheme := range []kvprog.Scheme{kvprog.SchemeDRC, kvprog.SchemeClerk, kvprog.SchemeSession} {
		rules := allFaults
		if scheme == kvprog.SchemeDRC {
			rules = cacheFaults
		}
		proxy, err := fault.Listen("127.0.0.1:0", server, fault.Config{Rules: fault.MustParseRules(rules...), Seed: 1})
		check(t, err)
		t.Cleanup(func() { proxy.Close() })
		for _, network := range []string{"udp", "tcp"} {
			configs = append(configs, Config{
				Network: network, Addresses: []string{proxy.Addr().String()},
				Dialer:      kvprog.Dialer{Scheme: scheme, RPC: oncrpc.Dialer{Retransmit: 20 * time.Millisecond}},
				Connections: 2, Depth: 4,
				Mix: mix, Keys: 50, Prefix: "soak/", History: recorder, Timeout: 30 * time.Second,
			})
		}
	}
	return configs
}

func soakRound(t *testing.T, configs []Config, round uint64) {
	var runs sync.WaitGroup
	for i, config := range configs {
		config.Rate = max(*soakRate/len(configs), 1)
		config.Calls = max(int64(soakLength.Seconds()/soakRounds*float64(config.Rate)), 1)
		config.Seed, config.FirstClient = round, (int(round)*len(configs)+i)*config.Connections*config.Depth
		runs.Go(func() {
			if result, err := Run(t.Context(), config); err != nil {
				t.Error(err)
			} else if result.Calls != config.Calls {
				t.Errorf("%s on %s:\n%v", config.Dialer.Scheme, config.Network, result)
			}
		})
	}
	runs.Wait()
}

// scrapeWhenQuiet waits until the last round's connections are gone.
func scrapeWhenQuiet(t *testing.T, url string) string {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		response, err := http.Get(url)
		check(t, err)
		page, err := io.ReadAll(response.Body)
		response.Body.Close()
		check(t, err)
		if open := valueOf(t, string(page), "hapax_connections"); open == 0 {
			return string(page)
		} else if time.Now().After(deadline) {
			t.Fatalf("%v connections outlive their clients", open)
		}
	}
}

func valueOf(t *testing.T, page, name string) float64 {
	match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(page)
	if match == nil {
		t.Fatalf("no metric %s", name)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	check(t, err)
	return value
}
