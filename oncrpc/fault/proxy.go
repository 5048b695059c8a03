// Package fault is a proxy that loses, repeats, delays, damages and disguises the
// messages between any ONC RPC client and server, on UDP and TCP at once.
//
// It acts on whole messages and needs no privileges, so a test can use it to
// show what a program does when a call is retried. [Listen] starts a proxy with
// the faults that you choose, and an [Explorer] searches for those that break a client.
//
// The proxy adds no fault of its own. Each client has a port of its own towards
// the server, and keeps it when it reconnects from the same port. What is neither
// a client's call nor a server's reply passes unchanged, and so does a connection
// that has turned to TLS.
package fault

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/ratelog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
)

// The limits that a zero in a [Config] stands for.
const (
	DefaultMaxClients = 1024
	DefaultMaxHeld    = 64 << 20
)

// A Config says what a [Proxy] does. The zero value forwards everything.
type Config struct {
	// Rules all see every message, and their faults add up.
	Rules []Rule

	// Seed and the order of the messages decide what a rule with p= hits, the
	// times drawn from a range in by=, and the bits that [Corrupt] flips.
	Seed uint64

	// Script, if not nil, chooses further faults for each message. It is called
	// concurrently, holds up the messages behind this one until it returns, and
	// must neither change nor keep the message's bytes.
	Script func(Message) []Fault

	// Logger gets a line for each fault, at level Info, and warnings. Nil discards them.
	Logger *slog.Logger

	// Observer sees each call and each reply on its own, as on the client's side.
	// The outcome names its faults, such as "dropped", or is [Forwarded].
	Observer oncrpc.Observer

	// MaxClients bounds three things, each on its own. Past this many TCP connections, new
	// ones are reset. Past this many UDP clients, the one that has been silent longest
	// loses its socket. And at most this many sockets made by [NewPort] stay open for
	// replies.
	MaxClients int

	// MaxHeld bounds the bytes of delayed messages, each counted with 4 KiB
	// extra. Past it, a message to be delayed is dropped, with a warning.
	MaxHeld int

	// MaxRecord, if not zero, bounds a message on TCP: a longer one resets its
	// connection. If it is zero, a message over [oncrpc.DefaultMaxRecord] passes
	// unseen, with a warning.
	MaxRecord int

	// ReservedPort gives a client that calls from a port below 1024 such a port
	// towards the server. Other clients never get one. It needs privilege.
	ReservedPort bool
}

// A Proxy is a running fault proxy.
type Proxy struct {
	config    Config
	server    netip.AddrPort
	maxRecord int
	log       *slog.Logger
	listener  net.Listener
	socket    net.PacketConn
	pools     map[poolKind]*portPool

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	held    atomic.Int64
	calls   callTable
	gates   gates

	mu          sync.Mutex
	rules       []activeRule
	rulesSince  time.Time
	dice        *rand.Rand // for Corrupt
	totals      Totals
	connections map[origin]*connection

	spares, reservedSpares list.List // of the links made by NewPort, oldest first
}

// Listen starts a proxy for server on address, such as "127.0.0.1:0". Both are
// host:port, and stand for UDP and TCP alike. The server need not be up yet.
func Listen(address, server string, config Config) (*Proxy, error) {
	target, err := net.ResolveUDPAddr("udp", server)
	if err != nil {
		return nil, fmt.Errorf("the server's address: %w", err)
	}
	if target.Port == 0 {
		return nil, fmt.Errorf("the server's address %q needs a port", server)
	}
	if target.IP == nil || target.IP.IsUnspecified() {
		target.IP = net.IPv4(127, 0, 0, 1)
	}
	if config.ReservedPort {
		if err := checkPrivilege(); err != nil {
			return nil, err
		}
	}
	listener, socket, err := oncrpc.Listen(address)
	if err != nil {
		return nil, err
	}
	config.MaxClients = cmp.Or(config.MaxClients, DefaultMaxClients)
	config.MaxHeld = cmp.Or(config.MaxHeld, DefaultMaxHeld)
	p := &Proxy{
		config:      config,
		server:      datagram.AddrPort(target),
		maxRecord:   cmp.Or(config.MaxRecord, oncrpc.DefaultMaxRecord),
		listener:    listener,
		socket:      socket,
		pools:       newPools(),
		totals:      Totals{Faults: map[Action]uint64{}},
		connections: map[origin]*connection{},
	}
	p.log = slog.New(slog.DiscardHandler)
	if config.Logger != nil {
		p.log = slog.New(ratelog.New(config.Logger.Handler()))
	}
	p.SetRules(config.Rules)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	growReadBuffer(socket)
	batches, err := datagram.New(socket, false)
	if p.callsItself() {
		err = fmt.Errorf("the proxy would forward to itself at %s: give it a port of its own", server)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	p.running.Go(p.serveTCP)
	p.running.Go(func() { p.serveUDP(batches) })
	return p, nil
}

func (p *Proxy) callsItself() bool {
	own := datagram.AddrPort(p.Addr())
	return own == p.server || own.Port() == p.server.Port() && own.Addr().IsUnspecified() && p.server.Addr().IsLoopback()
}

// Addr returns the address that clients should call.
func (p *Proxy) Addr() net.Addr { return p.listener.Addr() }

// Close closes every socket, drops the messages that are held, and waits until
// the proxy has stopped calling its Script and its Observer.
func (p *Proxy) Close() error {
	p.cancel()
	err := errors.Join(p.listener.Close(), p.socket.Close())
	p.running.Wait()
	return err
}
