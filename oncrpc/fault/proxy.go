// Package fault is a proxy that loses, repeats, delays and disguises the
// messages between any ONC RPC client and server, on UDP and TCP at once.
//
// It acts on whole messages and needs no privileges, so a test can use it to
// show what a program does when a call is retried. Each client keeps a socket of
// its own towards the server. What is neither a client's call nor a server's
// reply passes unchanged. The proxy cannot carry RPC over TLS.
package fault

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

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

	// Seed and the order of the messages decide what a rule with p= hits.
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

	// MaxClients bounds the TCP connections, past which new ones are reset, and
	// the UDP clients, past which the one silent longest loses its socket. As
	// many sockets made by [NewPort] stay open for replies.
	MaxClients int

	// MaxHeld bounds the bytes of delayed messages, each counted with 4 KiB
	// extra. Past it, a message to be delayed is dropped, with a warning.
	MaxHeld int

	// MaxRecord bounds a message on TCP. A longer one resets its connection.
	// Zero means [oncrpc.DefaultMaxRecord].
	MaxRecord int
}

// A Proxy is a running fault proxy.
type Proxy struct {
	config   Config
	server   netip.AddrPort
	log      *slog.Logger
	listener net.Listener
	socket   net.PacketConn

	ctx         context.Context
	cancel      context.CancelFunc
	running     sync.WaitGroup
	connections atomic.Int64
	held        atomic.Int64
	calls       callTable

	mu     sync.Mutex
	rules  []activeRule
	spares list.List // of the links made by NewPort, oldest first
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
	listener, socket, err := oncrpc.Listen(address)
	if err != nil {
		return nil, err
	}
	config.MaxClients = cmp.Or(config.MaxClients, DefaultMaxClients)
	config.MaxHeld = cmp.Or(config.MaxHeld, DefaultMaxHeld)
	config.MaxRecord = cmp.Or(config.MaxRecord, oncrpc.DefaultMaxRecord)
	p := &Proxy{config: config, server: datagram.AddrPort(target), listener: listener, socket: socket}
	p.log = slog.New(slog.DiscardHandler)
	if config.Logger != nil {
		p.log = slog.New(ratelog.New(config.Logger.Handler()))
	}
	p.rules = activate(config.Rules, config.Seed)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	makeRoom(socket)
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
