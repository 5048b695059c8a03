package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/capture"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

func init() { register(newProxyCommand) }

const reservedPortUsage = "give a client that calls from a port below 1024 such a port towards the server, which needs privilege"

// proxy is one run of "hapax proxy".
type proxy struct {
	listen, to string
	rules      ruleFlags
	json       bool
	config     fault.Config
	logs       logFlags
	capture    captureFlags
}

func newProxyCommand() *cobra.Command {
	p := new(proxy)
	cmd := &cobra.Command{
		Use:   "proxy --listen HOST:PORT --to HOST:PORT [--rule RULE]... [--rules FILE]",
		Short: "Lose, repeat and delay the messages between any RPC client and server",
		Long: `Stand between any ONC RPC client and server, on UDP and TCP at once, and
inflict faults on whole messages. Each fault is logged in a line, and the
totals are printed at exit.

  RULE = ACTION call|reply [KEY=VALUE]...

  drop       the message is lost
  duplicate  a copy follows it, after by= if that is given
  delay      it waits for by= (200ms), and later messages overtake it
  reset      it is lost, and its connection is reset (TCP only)
  new-port   the call reaches the server from a fresh port
  new-xid    the call reaches the server with a fresh XID
  truncate   it loses the second half of its arguments or results
  corrupt    one bit of its arguments or results is flipped

Which messages match (a reply matches by its call's numbers):
  prog=N vers=N proc=N   numbers, or names with --spec
  client=ADDRESS         10.0.0.7, 10.0.0.7:700, :700 or 10.0.0.0/8
  transport=udp|tcp
  from=2s until=5s       times since the rules were read

Which matches are hit (counted over all clients):
  first=N after=N nth=N  the first N; those after the first N; the Nth
  p=0.1                  each with this probability
  burst=N                a hit takes the next N-1 matches with it

How long delay and duplicate wait:
  by=200ms by=10ms-50ms  a time, or one drawn from a range
  behind=N               until N later messages have passed and one more arrives`,
		Example: `  hapax proxy --listen 127.0.0.1:7412 --to 127.0.0.1:7411 --rule 'drop reply proc=3 first=1'`,
		Args:    cobra.ExactArgs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return p.logs.lastWords(cmd, p.run(cmd)) },
	}
	flags := cmd.Flags()
	flags.StringVar(&p.listen, "listen", "127.0.0.1:7412", "the `HOST:PORT` that clients call")
	flags.StringVar(&p.to, "to", "127.0.0.1:7411", "the server's `HOST:PORT`")
	p.rules.add(cmd)
	flags.BoolVar(&p.config.ReservedPort, "reserved-port", false, reservedPortUsage)
	numberVar(flags, &p.config.Seed, "seed", 1, "seed of the rules' random choices")
	numberVar(flags, &p.config.MaxClients, "max-clients", fault.DefaultMaxClients, "most TCP connections, and most UDP clients")
	sizeVar(flags, &p.config.MaxHeld, "max-held", fault.DefaultMaxHeld, "most bytes of delayed messages")
	sizeVar(flags, &p.config.MaxRecord, "max-record", oncrpc.DefaultMaxRecord, "largest message on TCP that rules can hit; if this is given, a larger one resets its connection")
	jsonVar(flags, &p.json)
	p.logs.add(cmd)
	p.capture.add(cmd)
	return cmd
}

func (p *proxy) run(cmd *cobra.Command) error {
	if err := checkTo(p.to); err != nil {
		return err
	}
	rules, err := untilInterrupt(cmd.Context(), p.rules.read)
	if err != nil {
		return err
	}
	p.config.Rules = rules
	if !cmd.Flags().Changed("max-record") {
		p.config.MaxRecord = 0
	}
	reread := make(chan os.Signal, 1)
	if len(p.rules.files) > 0 {
		signal.Notify(reread, syscall.SIGHUP)
		defer signal.Stop(reread)
	}
	log, out := p.logs.logger(cmd.ErrOrStderr()), cmd.OutOrStdout()
	p.config.Logger = log
	// The capture is opened last, so that a port in use truncates no running one.
	observer := lateObserver(sync.OnceValues(func() (*capture.Writer, error) { return p.capture.open(cmd, log) }))
	if p.capture.path != "" {
		p.config.Observer = observer
	}
	if p.capture.onStdout() {
		out = cmd.ErrOrStderr()
	}
	running, err := fault.Listen(p.listen, p.to, p.config)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "listen" {
		return listenError("--listen", p.listen, err)
	} else if err != nil {
		return err
	}
	if w, err := observer(); err != nil {
		running.Close()
		return err
	} else if w != nil {
		defer w.Close()
	}
	if !running.Addr().(*net.TCPAddr).IP.IsLoopback() {
		log.Warn("anyone who can reach this address can call the server, which sees only the proxy's address", "listen", p.listen)
	}
	out = p.logs.queue(out)
	greeting := out
	if p.json {
		greeting = p.logs.queue(cmd.ErrOrStderr())
	}
	fmt.Fprintf(greeting, "listening on %s (TCP and UDP), for %s\n", running.Addr(), p.to)
	for {
		select {
		case <-reread:
			p.reread(cmd.Context(), running, log)
		case <-cmd.Context().Done():
			err := running.Close()
			p.printTotals(out, running.Totals())
			return err
		}
	}
}

// checkTo names the flag, which the errors of package fault cannot.
func checkTo(address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		err = checkPort(port)
	}
	if err != nil {
		return fmt.Errorf("--to: %w; want HOST:PORT, and 'hapax info HOST' lists a server's ports", err)
	}
	return nil
}

func checkPort(port string) error {
	number, err := net.LookupPort("udp", port)
	if err == nil && number == 0 {
		return fmt.Errorf("no server can be at port %q", port)
	}
	return err
}

func (p *proxy) reread(ctx context.Context, running *fault.Proxy, log *slog.Logger) {
	var rules []fault.Rule
	err := p.rules.checkRereadable()
	if err == nil {
		rules, err = untilInterrupt(ctx, p.rules.read)
	}
	if err != nil {
		log.Error("keeping the old rules", "error", err)
		return
	}
	running.SetRules(rules)
	log.Info("reread the rules", "file", strings.Join(p.rules.files, ","), "rules", len(rules))
}

func (p *proxy) printTotals(w io.Writer, totals fault.Totals) {
	if p.json {
		printJSON(w, totals)
		return
	}
	var faults []string
	for _, action := range slices.Sorted(maps.Keys(totals.Faults)) {
		faults = append(faults, fmt.Sprint(action, " ", totals.Faults[action]))
	}
	fmt.Fprintf(w, "totals: calls %d, replies %d; faults: %s\n", totals.Calls, totals.Replies, cmp.Or(strings.Join(faults, ", "), "none"))
}

// A lateObserver is a capture that is opened on first use.
type lateObserver func() (*capture.Writer, error)

func (open lateObserver) Observe(x *oncrpc.Exchange) {
	if w, err := open(); err == nil {
		w.Observe(x)
	}
}

func (open lateObserver) Closed(peer oncrpc.Peer) {
	if w, err := open(); err == nil {
		w.Closed(peer)
	}
}
