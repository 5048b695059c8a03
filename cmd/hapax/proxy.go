package main

import (
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/capture"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

func init() { register(newProxyCommand) }

// proxy is one run of "hapax proxy".
type proxy struct {
	listen, to string
	rules      []string
	config     fault.Config
	logs       logFlags
	capture    captureFlags
}

func newProxyCommand() *cobra.Command {
	p := new(proxy)
	cmd := &cobra.Command{
		Use:   "proxy --listen HOST:PORT --to HOST:PORT [--rule RULE]...",
		Short: "Lose, repeat and delay the messages between any RPC client and server",
		Long: `Stand between any ONC RPC client and server, on UDP and TCP at once, and
inflict faults on whole messages. Each fault is logged in a line.

  RULE = ACTION call|reply [prog=N] [vers=N] [proc=N] [first=N] [p=0.1] [by=200ms]

  drop       the message is lost
  duplicate  a copy follows it, after by= if that is given
  delay      it waits for by= (200ms), and later messages overtake it
  reset      it is lost, and its connection is reset (TCP only)
  new-port   the call reaches the server from a fresh port
  new-xid    the call reaches the server with a fresh XID

A reply matches by its call's program, version and procedure. Of a rule's
matches, over all clients, it hits the first N, each with probability p.`,
		Example: `  hapax proxy --listen 127.0.0.1:7412 --to 127.0.0.1:7411 --rule 'drop reply proc=3 first=1'`,
		Args:    cobra.ExactArgs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return p.logs.lastWords(cmd, p.run(cmd)) },
	}
	flags := cmd.Flags()
	flags.StringVar(&p.listen, "listen", "127.0.0.1:7412", "the `HOST:PORT` that clients call")
	flags.StringVar(&p.to, "to", "127.0.0.1:7411", "the server's `HOST:PORT`")
	flags.StringArrayVar(&p.rules, "rule", nil, "a fault and the messages that meet it; give `RULE` in quotes, as often as needed")
	numberVar(flags, &p.config.Seed, "seed", 1, "seed of the rules with p=")
	numberVar(flags, &p.config.MaxClients, "max-clients", fault.DefaultMaxClients, "most TCP connections, and most UDP clients")
	sizeVar(flags, &p.config.MaxHeld, "max-held", fault.DefaultMaxHeld, "most bytes of delayed messages")
	sizeVar(flags, &p.config.MaxRecord, "max-record", oncrpc.DefaultMaxRecord, "largest message on TCP")
	p.logs.add(cmd)
	p.capture.add(cmd)
	return cmd
}

func (p *proxy) run(cmd *cobra.Command) error {
	for _, text := range p.rules {
		rule, err := fault.ParseRule(text)
		if err != nil {
			return err
		}
		p.config.Rules = append(p.config.Rules, rule)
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
	fmt.Fprintf(out, "listening on %s (TCP and UDP), for %s\n", running.Addr(), p.to)
	<-cmd.Context().Done()
	return running.Close()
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
