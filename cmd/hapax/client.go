package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

const (
	defaultPort    = "7411"
	defaultAddress = "127.0.0.1:" + defaultPort
)

var errEmptyServer = errors.New("--server has an empty address; give HOST:PORT")

// clientFlags are the flags of every command that calls the KV program.
type clientFlags struct {
	servers  []string
	udp      bool
	timeout  time.Duration
	json     bool
	tls      tlsFlags
	kerberos kerberosFlags
	dialer   kvprog.Dialer
	cmd      *cobra.Command
}

func (f *clientFlags) add(cmd *cobra.Command, servers ...string) {
	f.cmd = cmd
	flags := cmd.Flags()
	flags.StringSliceVar(&f.servers, "server", servers, "the server's `HOST:PORT`, or a cluster's, separated by commas")
	flags.BoolVar(&f.udp, "udp", false, "use UDP, and TCP only for what does not fit a datagram")
	durationVar(flags, &f.timeout, "timeout", 10*time.Second, "give up on a call after this long")
	durationVar(flags, &f.dialer.RPC.Retransmit, "retransmit", 0, "first wait for a reply before the call is sent again (default: 200ms on UDP, 2s on TCP)")
	backoffVars(flags, &f.dialer.RPC.Backoff)
	choiceVar(cmd, &f.dialer.Scheme, "scheme", "how the server recognises a retried write; see 'hapax --help'", schemesOf(cmd)...)
	jsonVar(flags, &f.json)
	f.tls.addDialerFlags(flags)
	f.kerberos.add(cmd)
}

// resolve checks the flags, and completes the dialer and the addresses.
func (f *clientFlags) resolve() (err error) {
	f.dialer.RPC.AllowNoALPN = f.tls.allowNoALPN
	f.dialer.RPC.TLS, err = untilInterrupt(f.cmd.Context(), f.tls.clientConfig) // a key may come through a pipe
	if err != nil {
		return err
	}
	if f.udp && f.dialer.RPC.TLS != nil {
		return errors.New("TLS needs TCP: leave out --udp")
	}
	if f.timeout == 0 {
		return errors.New("--timeout must be above 0")
	}
	for i, server := range f.servers {
		server = strings.TrimSpace(server)
		if server == "" {
			return errEmptyServer
		}
		if _, _, err := net.SplitHostPort(server); err != nil {
			server = net.JoinHostPort(strings.Trim(server, "[]"), defaultPort)
		}
		f.servers[i] = server
	}
	return f.kerberos.apply(f.cmd.Context(), &f.dialer.RPC, kvprog.KV_PROG, "")
}

// withClient runs work with a client, and explains its error.
func (f *clientFlags) withClient(work func(*kvprog.Client) error) error {
	if err := f.resolve(); err != nil {
		return err
	}
	if len(f.servers) == 0 {
		return errEmptyServer
	}
	client, err := f.dialer.NewClient(networkName(f.udp), f.servers...)
	if err != nil {
		return err
	}
	defer client.Close() // if it fails, the lease frees the session
	return f.explain(work(client))
}

// timed makes one call under --timeout.
func timed[R any](cmd *cobra.Command, f *clientFlags, call func(context.Context) (R, error)) (R, error) {
	ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	return call(ctx)
}

// explain gives a client's error its exit status, and says what to do next.
func (f *clientFlags) explain(err error) error {
	server := strings.Join(f.servers, ",")
	refusal, _ := errors.AsType[*oncrpc.Error](err)
	unproved := f.kerberos.explain(err, server)
	switch {
	// An unknown outcome names its cause, but does not wrap it.
	case errors.Is(err, kvprog.ErrUnknownOutcome) && strings.Contains(err.Error(), oncrpc.ErrTooLarge.Error()):
		return exitWith(exitUnknown, fmt.Errorf("%w; raise the server's --max-record, and read the key before you write again", err))
	case errors.Is(err, kvprog.ErrUnknownOutcome):
		return exitWith(exitUnknown, fmt.Errorf("%w; read the key before you write again", err))
	case errors.Is(err, context.Canceled):
		return errInterrupted
	case errors.Is(err, kvprog.KV_UNAVAILABLE), errors.Is(err, kvprog.KV_UNKNOWN):
		return fmt.Errorf("%s could not serve for %v (KV_UNAVAILABLE): it has no quorum, is at a limit, or is stopping; see its log, or try again", server, f.timeout)
	case unproved != nil:
		return unproved
	case errors.Is(err, oncrpc.ErrAuthTooWeak):
		return fmt.Errorf("%s demands TLS or Kerberos (AUTH_TOOWEAK); give --tls-ca, over TCP, or --sec", server)
	case errors.Is(err, errForbidden):
		return fmt.Errorf("%s does not let you do that (AUTH_FAILED); see its --writer and --reader", server)
	case errors.Is(err, oncrpc.ErrProgUnavail):
		return fmt.Errorf("%s is an RPC server without the KV program (PROG_UNAVAIL); check --server", server)
	case errors.Is(err, oncrpc.ErrProgMismatch):
		return fmt.Errorf("%s has versions %d to %d of the KV program (PROG_MISMATCH); %s", server, refusal.Low, refusal.High, f.schemeAdvice(refusal))
	case errors.Is(err, oncrpc.ErrTooLarge):
		return fmt.Errorf("%s: %w; raise the server's --max-record", server, err)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no reply from %s over %s in %v; check --server and the server's --allow and --max-conns, or raise --timeout", server, networkName(f.udp), f.timeout)
	case errors.Is(err, xdr.ErrBound):
		return err
	case errors.Is(err, oncrpc.ErrNotSent) && f.dialer.RPC.TLS != nil:
		return fmt.Errorf("cannot reach %s with TLS (%w); check --server and the TLS flags of both sides", server, err)
	case errors.Is(err, oncrpc.ErrNotSent):
		return fmt.Errorf("cannot reach %s (%w); start a server with 'hapax serve', or check --server", server, err)
	}
	return err
}

// schemeAdvice names the strongest scheme among the versions that a server has.
func (f *clientFlags) schemeAdvice(offer *oncrpc.Error) string {
	for _, s := range []struct {
		scheme  kvprog.Scheme
		version uint32
	}{{kvprog.SchemeSession, kvprog.KV_V3}, {kvprog.SchemeClerk, kvprog.KV_V2}, {kvprog.SchemeDRC, kvprog.KV_V1}} {
		if offer.Low <= s.version && s.version <= offer.High && s.scheme != f.dialer.Scheme {
			return "try --scheme " + string(s.scheme)
		}
	}
	return "check --server"
}
