package main

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
)

// The range of --udp-max-reply: from a reply with one key of the greatest
// length, to all that a datagram holds.
const minDatagramReply, maxDatagramReply = 1088, 65507

// positiveFlags are those whose 0 the libraries would take for the default.
var positiveFlags = []string{
	"drc-bytes", "drc-ttl", "lease", "id-batch", "max-clerks", "max-sessions", "max-reply-bytes",
	"max-record", "max-conns", "max-calls", "max-buffered", "idle-timeout", "record-timeout", "election-timeout", "snapshot-after",
}

func (s *serve) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&s.listen, "listen", defaultAddress, "`HOST:PORT` for TCP and UDP; port 0 takes a free one")
	flags.StringVar(&s.store.Dir, "data", "", "keep everything in `DIR` (default: in memory)")
	choiceVar(cmd, &s.rpcbind, "rpcbind", "which portmapper to register with", rpcbind.ModeAuto, rpcbind.ModeSystem, rpcbind.ModeEmbedded, rpcbind.ModeOff)
	flags.StringSliceVar(&s.allow, "allow", nil, "ignore every client outside this `CIDR` (repeatable)")
	s.tls.addServerFlags(flags)
	s.kerberos.addFlags(cmd)
	s.access.addFlags(flags)
	s.addClusterFlags(flags)

	flags.StringVar(&s.metrics, "metrics", "", "serve /metrics and /healthz over HTTP on `HOST:PORT`")
	s.logs.add(cmd)
	flags.BoolVar(&s.logCalls, "log-calls", false, "log a line for every call")
	s.capture.add(cmd)

	numberVar(flags, &s.cache.MaxEntries, "drc-entries", 0, "most replies in the duplicate-request cache; 0 turns it off (default: as many as --drc-bytes holds)")
	sizeVar(flags, &s.cache.MaxBytes, "drc-bytes", drc.DefaultMaxBytes, "most bytes in the cache")
	durationVar(flags, &s.cache.TTL, "drc-ttl", drc.DefaultTTL, "how long the cache keeps a reply after its last use")
	choiceVar(cmd, &s.scope, "drc-scope", "whether the cache knows a client by address and port, or by host alone", "address", "host")
	addStoredCacheFlag(flags)

	addStoreLimits(flags, &s.store)
	addTransportLimits(flags, &s.rpc)
	flags.BoolVar(&s.gso, "udp-gso", true, "give the kernel runs of UDP replies at once; tcpdump on this host shows each run as one datagram")
	durationVar(flags, &s.drain, "shutdown-timeout", 3*time.Second, "how long to wait at exit for the calls in hand")
}

func addStoreLimits(flags *pflag.FlagSet, c *kvserver.Config) {
	durationVar(flags, &c.Lease, "lease", kvserver.DefaultLease, "how long a silent clerk or session is remembered")
	numberVar(flags, &c.IDBatch, "id-batch", kvserver.DefaultIDBatch, "ids reserved at once; a restart skips the rest")
	sizeVar(flags, &c.MaxBytes, "max-bytes", 0, "most bytes of live keys and values (default "+
		formatSize[int64](kvserver.DefaultMaxBytesInMemory)+" in memory, and the disk with --data)")
	numberVar(flags, &c.MaxClerks, "max-clerks", kvserver.DefaultMaxClerks, "most clerks")
	numberVar(flags, &c.MaxSessions, "max-sessions", kvserver.DefaultMaxSessions, "most sessions")
	sizeVar(flags, &c.MaxReplyBytes, "max-reply-bytes", kvserver.DefaultMaxReplyBytes, "most bytes in the stored replies of clerks and sessions")
}

func addTransportLimits(flags *pflag.FlagSet, s *oncrpc.Server) {
	sizeVar(flags, &s.MaxDatagramReply, "udp-max-reply", oncrpc.DefaultMaxDatagramReply, "largest reply on UDP; a larger one is KV_USE_TCP")
	sizeVar(flags, &s.MaxRecord, "max-record", oncrpc.DefaultMaxRecord, "largest call on TCP")
	numberVar(flags, &s.MaxConns, "max-conns", oncrpc.DefaultMaxConns, "most open connections")
	numberVar(flags, &s.MaxCalls, "max-calls", oncrpc.DefaultMaxCalls, "most calls that wait for the disk or the cluster")
	sizeVar(flags, &s.MaxBuffered, "max-buffered", oncrpc.DefaultMaxBuffered, "most bytes of unfinished calls and unsent replies")
	durationVar(flags, &s.IdleTimeout, "idle-timeout", oncrpc.DefaultIdleTimeout, "close a connection that makes no call for so long")
	durationVar(flags, &s.RecordTimeout, "record-timeout", oncrpc.DefaultRecordTimeout, "close a connection that takes so long over one call or reply")
	durationVar(flags, &s.Poll, "poll", oncrpc.DefaultPoll, "under load, look for the next call this long before sleeping; 0 turns it off")
}

// configure checks the flags, and sets what they do not set directly.
func (s *serve) configure(flags *pflag.FlagSet) (err error) {
	for _, name := range positiveFlags {
		if flags.Lookup(name).Value.String() == "0" {
			return fmt.Errorf("--%s must be above 0", name)
		}
	}
	switch {
	case flags.Changed("max-bytes") && s.store.MaxBytes == 0:
		return errors.New("--max-bytes must be above 0")
	case flags.Changed("data") && s.store.Dir == "": // an unset shell variable must not lose data
		return errors.New("--data is empty; give a directory, or leave the flag out")
	case s.listen == "": // nor open the server to every host
		return errors.New("--listen is empty; give a HOST:PORT, or leave the flag out")
	case s.rpc.MaxBuffered/2 < s.rpc.MaxRecord:
		return errors.New("--max-buffered must be at least twice --max-record, or the largest calls could never run")
	case s.rpc.MaxDatagramReply < minDatagramReply || s.rpc.MaxDatagramReply > maxDatagramReply:
		return fmt.Errorf("--udp-max-reply must be %d to %d", minDatagramReply, maxDatagramReply)
	}
	s.fitToCgroup(flags)
	s.spareDescriptors()
	s.rpc.DisableGSO = !s.gso
	if s.rpc.Poll == 0 {
		s.rpc.Poll = -1
	}
	if s.scope == "host" {
		s.cache.Scope = drc.ScopeHost
	}
	if s.cache.MaxEntries > 0 || !flags.Changed("drc-entries") {
		s.store.Cache = drc.New(s.cache)
	}
	if err := s.configureStoredCache(flags); err != nil {
		return err
	}
	s.rpc.Quick = true
	s.rpc.Logger = s.log
	s.store.Logger = s.log
	s.rpc.Allow, err = parseAllowed(s.allow)
	if err != nil {
		return err
	}
	if flags.Changed("allow") && len(s.rpc.Allow) == 0 {
		return errors.New("--allow is empty; give a range such as 10.0.0.0/8")
	}
	s.rpc.TLS, err = s.tls.serverConfig()
	if err != nil {
		return err
	}
	if err := s.configureKerberos(flags); err != nil {
		return err
	}
	if err := s.configureAccess(); err != nil {
		return err
	}
	return s.configureCluster(flags)
}

// spareDescriptors keeps idle connections from taking the descriptors that the store
// needs for its files, without which no write could finish.
func (s *serve) spareDescriptors() {
	const forStoreAndPeers = 1024
	limit := descriptorLimit()
	if most := max(limit-forStoreAndPeers, limit/4); s.store.Dir != "" && most < s.rpc.MaxConns {
		s.rpc.MaxConns = most
		fmt.Fprintf(s.out, "at most %d connections, to leave file descriptors for the data; raise 'ulimit -n' for more\n", most)
	}
}

// parseAllowed takes a bare address for a range of one.
func parseAllowed(texts []string) (allowed []netip.Prefix, err error) {
	for _, text := range texts {
		text = strings.TrimSpace(text)
		if host, err := netip.ParseAddr(text); err == nil {
			text = netip.PrefixFrom(host, host.BitLen()).String()
		}
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("--allow %q: want a range such as 10.0.0.0/8, or an address", text)
		}
		if addr := prefix.Addr(); addr.Is4In6() && prefix.Bits() >= 96 { // clients' addresses are never mapped
			prefix = netip.PrefixFrom(addr.Unmap(), prefix.Bits()-96)
		}
		allowed = append(allowed, prefix)
	}
	return allowed, nil
}
