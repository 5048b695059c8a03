package main

import (
	"fmt"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/pflag"
)

// collectorShare is the part of the memory limit that Go's collector keeps within.
// The rest is for what it does not count: the program, sockets, and Pebble's caches.
const collectorShare = 0.75

// fitToCgroup fits the collector and the defaults to the cgroup's memory limit, if
// there is one, so that a full server refuses calls and is not killed.
func (s *serve) fitToCgroup(flags *pflag.FlagSet) {
	limit, err := memlimit.FromCgroup()
	if err != nil {
		s.log.Debug("found no memory limit", "error", err)
		return
	}
	if _, err := memlimit.Set(memlimit.WithProvider(memlimit.Limit(limit)), memlimit.WithRatio(collectorShare)); err != nil {
		s.log.Warn("cannot fit the collector to the memory limit", "error", err)
	}
	s.fitDefaults(flags, int64(limit))
}

// fitDefaults lowers the bounds that no flag has set to their shares of limit.
func (s *serve) fitDefaults(flags *pflag.FlagSet, limit int64) {
	var lowered []string
	note := func(name string) { lowered = append(lowered, fmt.Sprintf("--%s %v", name, flags.Lookup(name).Value)) }
	const mib = 1 << 20
	mibs := max(limit/mib, 16)
	share := mibs / 16 * mib
	for _, bound := range []struct {
		flag string
		most int64
	}{
		{"max-buffered", max(share, 2*int64(s.rpc.MaxRecord))},
		{"drc-bytes", share},
		{"max-reply-bytes", max(share, 2*mib)},
		{"max-conns", 4 * mibs},
		{"max-calls", 4 * mibs},
		{"max-clerks", 128 * mibs},
		{"max-sessions", 32 * mibs},
	} {
		flag := flags.Lookup(bound.flag)
		if byDefault, _ := parseSize[int64](flag.DefValue); !flag.Changed && bound.most < byDefault {
			flag.Value.Set(fmt.Sprint(bound.most))
			note(bound.flag)
		}
	}
	if s.store.Dir == "" && !flags.Changed("max-bytes") {
		s.store.MaxMemory = mibs / 3 * mib
		lowered = append(lowered, formatSize(s.store.MaxMemory)+" for keys and values")
	}
	if len(lowered) > 0 {
		fmt.Fprintf(s.out, "memory is limited to %s, so at most: %s\n", formatSize(limit), strings.Join(lowered, ", "))
	}
}
