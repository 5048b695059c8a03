package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/internal/sockerr"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
)

func init() { register(func() *cobra.Command { return new(serve).command() }) }

// serve is one run of "hapax serve". Its flags write straight into the
// configurations of the parts.
type serve struct {
	rpc   oncrpc.Server
	cache drc.Config
	store kvserver.Config

	listen  string
	allow   []string
	nodes   []string
	rpcbind rpcbind.Mode
	tls     tlsFlags
	peerTLS tlsFlags
	scope   string
	gso     bool
	drain   time.Duration

	kerberos serveKerberos
	access   accessList

	metrics  string
	logs     logFlags
	logCalls bool
	capture  captureFlags

	log       *slog.Logger
	out       io.Writer // for the lines that say what is served where
	cleanups  []func()
	reloaders []reloader
}

// atExit runs f once the server has stopped, before what was given earlier.
func (s *serve) atExit(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *serve) cleanUp() {
	for _, f := range slices.Backward(s.cleanups) {
		f()
	}
}

func (s *serve) command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the KV server, on TCP and UDP",
		Long: `Run the KV server, on TCP and UDP.

It prints "listening on HOST:PORT (TCP and UDP)" once it is ready. On SIGINT or
SIGTERM it finishes the calls in hand and exits with 0. On SIGHUP it reads its
credentials' files again.`,
		Example: `  hapax serve
  hapax serve --data ./data --metrics 127.0.0.1:9411`,
		Args: cobra.ExactArgs(0),
		RunE: func(cmd *cobra.Command, _ []string) error { return s.logs.lastWords(cmd, s.run(cmd)) },
	}
	s.addFlags(cmd)
	return cmd
}

func (s *serve) run(cmd *cobra.Command) (err error) {
	hangups := catchHangups()
	s.log = s.logs.logger(cmd.ErrOrStderr())
	s.out = s.logs.queue(cmd.OutOrStdout())
	if s.capture.onStdout() {
		s.out = s.logs.queue(cmd.ErrOrStderr())
	}
	// A key may come through a pipe.
	if _, err := untilInterrupt(cmd.Context(), func() (any, error) { return nil, s.configure(cmd.Flags()) }); err != nil {
		return err
	}
	// The sockets come first, so that a port in use leaves no new directory behind.
	listener, packets, err := oncrpc.Listen(s.listen)
	if err != nil {
		return listenError("--listen", s.listen, err)
	}
	defer listener.Close()
	defer packets.Close()
	store, err := kvserver.Open(s.store)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, store.Close()) }()
	s.handle(store)
	s.reloadCertificates(store)

	defer s.cleanUp()
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	if err := s.register(cmd.Context(), address); err != nil {
		return err
	}
	if err := s.observe(cmd, store); err != nil {
		return err
	}
	s.warnIfExposed(address.Addr())
	s.announce(address)
	go s.reloadAt(hangups, cmd.Context().Done())
	return s.serveUntilEnd(cmd.Context(), listener, packets, store)
}

func (s *serve) register(ctx context.Context, address netip.AddrPort) error {
	registration, err := rpcbind.Register(ctx, rpcbind.Service{
		Program:  kvprog.KV_PROG,
		Versions: []uint32{kvprog.KV_V1, kvprog.KV_V2, kvprog.KV_V3},
		Addr:     address,
		Mode:     s.rpcbind,
		Allow:    s.rpc.Allow,
		Logger:   s.log,
	})
	if err != nil {
		return err
	}
	s.atExit(func() { registration.Close() })
	fmt.Fprintln(s.out, registration)
	return nil
}

func (s *serve) announce(address netip.AddrPort) {
	if s.store.Dir == "" {
		fmt.Fprintln(s.out, "data is in memory, and is lost at exit; --data DIR keeps it")
	} else {
		fmt.Fprintln(s.out, "data is in", terminal.Safe(s.store.Dir))
	}
	s.announceCluster()
	s.announceKerberos()
	transports := "TCP and UDP"
	if s.rpc.TLS != nil {
		transports = "TCP with TLS; UDP answers only NULL"
	}
	fmt.Fprintf(s.out, "listening on %s (%s)\n", address, transports)
}

func (s *serve) serveUntilEnd(ctx context.Context, listener net.Listener, packets net.PacketConn, store *kvserver.Server) (err error) {
	broken := make(chan error, 2)
	go func() { broken <- s.rpc.Serve(listener) }()
	go func() { broken <- s.rpc.ServePacket(packets) }()
	select {
	case <-ctx.Done():
	case err = <-broken:
	case <-store.Failed():
		err = store.Err()
	}
	draining, cancel := context.WithTimeout(context.Background(), s.drain)
	defer cancel()
	if s.rpc.Shutdown(draining) != nil {
		s.log.Warn("stopping with calls unanswered", "waited", s.drain)
	}
	return err
}

func (s *serve) warnIfExposed(address netip.Addr) {
	if !address.IsLoopback() && len(s.rpc.Allow) == 0 && s.rpc.TLS == nil && s.kerberos.server == nil {
		s.log.Warn("anyone who can reach this address can read and change every key, as AUTH_SYS proves nothing, "+
			"and can aim UDP replies at others; give --allow CIDR, --keytab or the TLS flags", "listen", s.listen)
	}
}

func listenError(flag, address string, err error) error {
	advice := "give a HOST:PORT of this machine"
	if errors.Is(err, sockerr.EADDRINUSE) {
		advice = "stop what is using the port, or choose another"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	return fmt.Errorf("%s %s: %w; %s", flag, address, err, advice)
}
