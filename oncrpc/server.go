package oncrpc

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/ratelog"
	"github.com/hapax-rpc/hapax/oncrpc/internal/budget"
)

// A Server answers calls to any number of programs on any number of sockets.
//
// The zero value is ready to use, and a limit that is zero has its default.
// The fields must not change once the server has been given a socket.
type Server struct {
	// Quick promises that every handler returns within microseconds, or calls
	// [Call.Detach] before it blocks. Handlers then run on the goroutine that read the
	// call, and their replies leave together. Without Quick, each call gets a goroutine of
	// its own.
	Quick bool

	// Poll is how long a reader looks for the next call before it sleeps. It does so
	// only on Linux, and only while calls keep coming. Negative means never.
	Poll time.Duration

	// DisableGSO sends each UDP reply to the kernel by itself. That is slower, but better
	// for captures: without it, tcpdump on this host shows a run of replies as one long
	// datagram.
	DisableGSO bool

	// MaxRecord bounds a call on a stream. A longer one closes its connection.
	MaxRecord int

	// MaxDatagramReply bounds a whole reply on UDP. See [Call.MaxReply].
	MaxDatagramReply int

	// MaxConns bounds the open connections. One more is closed at once.
	MaxConns int

	// MaxCalls bounds the detached calls, and one connection may have a quarter of them.
	// At the bound a stream waits and a datagram is dropped: see [Call.Detach].
	MaxCalls int

	// MaxBuffered bounds the bytes of unfinished records, of detached calls and of unsent
	// replies, together. At the bound the connection that has been stalled longest is
	// closed. If none is stalled, a stream waits and a datagram is dropped.
	MaxBuffered int

	// IdleTimeout closes a connection that has had no call for so long.
	IdleTimeout time.Duration

	// RecordTimeout closes a connection whose client takes this long to finish sending a
	// record, to read the replies that wait for it, or to finish the TLS handshake.
	RecordTimeout time.Duration

	// Allow, unless it is empty, lists the only clients that are heard. It does not
	// apply to unix sockets.
	Allow []netip.Prefix

	// TLS makes the server offer RPC over TLS (RFC 9289), and answer every call in
	// clear text, procedure 0 apart, with ErrAuthTooWeak. Every client is asked for a
	// certificate, but if ClientAuth is NoClientCert, handlers are never shown it.
	TLS *tls.Config

	// Authenticators lets the server take further flavors of credential. One for AuthNone
	// or AuthSys sees those calls, with Call.Cred filled in, and may refuse them.
	Authenticators map[Flavor]Authenticator

	// ConnContext, unless it is nil, is called for each new connection, before it is read
	// and before any TLS. It returns the context for the connection's handlers, derived
	// from ctx, or an error to close the connection. The next connection waits for it.
	ConnContext func(ctx context.Context, c *Conn) (context.Context, error)

	// ConnDone, unless it is nil, is called when a connection has closed and its last
	// handler has returned, unless ConnContext refused it. Shutdown waits for it.
	ConnDone func(*Conn)

	// Logger gets the server's complaints, each at most five times a minute.
	// Nil means slog.Default.
	Logger *slog.Logger

	// Observer, unless it is nil, is told of every call. AddObserver adds more.
	Observer Observer

	routes atomic.Pointer[[]route]

	once       sync.Once
	limits     limits
	log        *slog.Logger
	tls        *tls.Config
	ctx        context.Context // the handlers'; it ends at Close
	cancel     context.CancelFunc
	draining   context.Context // it ends at Shutdown or Close
	drain      context.CancelFunc
	workers    workers
	observers  []Observer
	dispatcher Handler // dispatch, bound once since a method value allocates
	datagrams  *budget.Account

	mu      sync.Mutex
	budget  *budget.Budget
	conns   map[*Conn]struct{}
	ports   []*port
	pollers []*poller
	open    sync.WaitGroup // ports, connections and workers; added to under mu, or by one that is counted
}

type route struct {
	program, version uint32
	handler          Handler
}

// Handle makes h answer the calls to a version of a program, procedure 0 included.
// It may be called while the server runs. It panics if that version has a handler.
func (s *Server) Handle(program, version uint32, h Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.route(program, version); err == nil {
		panic(fmt.Sprintf("oncrpc: program %d, version %d already has a handler", program, version))
	}
	routes := append(slices.Clone(s.currentRoutes()), route{program, version, h})
	s.routes.Store(&routes)
}

// AddObserver adds o to the observers that are told of every call. Call it before the
// server is given a socket.
func (s *Server) AddObserver(o Observer) { s.observers = append(s.observers, o) }

func (s *Server) currentRoutes() []route {
	if routes := s.routes.Load(); routes != nil {
		return *routes
	}
	return nil
}

func (s *Server) route(program, version uint32) (Handler, error) {
	low, high := ^uint32(0), uint32(0)
	for _, r := range s.currentRoutes() {
		if r.program == program {
			if r.version == version {
				return r.handler, nil
			}
			low, high = min(low, r.version), max(high, r.version)
		}
	}
	if low > high {
		return nil, ErrProgUnavail
	}
	return nil, &Error{Status: ProgMismatch, Low: low, High: high}
}

func (s *Server) init() {
	s.once.Do(func() {
		s.limits = limitsOf(s)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.budget = budget.New(s.limits.calls, s.limits.buffered)
		s.datagrams = s.budget.Open(nil)
		s.conns = map[*Conn]struct{}{}
		s.dispatcher = HandlerFunc(s.dispatch)
		if s.Observer != nil {
			s.observers = append(s.observers, s.Observer)
		}
		logger := s.Logger
		if logger == nil {
			logger = slog.Default()
		}
		s.log = slog.New(ratelog.New(logger.Handler()))
		s.ctx, s.cancel = context.WithCancel(context.Background())
		s.draining, s.drain = context.WithCancel(s.ctx)
		s.workers.init(&s.open, s.draining.Done())
		if s.TLS != nil {
			s.tls = forServer(s.TLS)
		}
	})
}

// A port is a listening socket. Every call of close returns only once it is free.
type port struct{ close func() }

// begin counts a listening socket among those that Shutdown waits for, until end.
// If it is too late, it closes the socket and returns nil.
func (s *Server) begin(socket io.Closer) *port {
	s.init()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isDraining() {
		socket.Close()
		return nil
	}
	p := &port{sync.OnceFunc(func() { socket.Close() })}
	s.ports = append(s.ports, p)
	s.open.Add(1)
	return p
}

func (s *Server) end(p *port) {
	p.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ports = slices.DeleteFunc(s.ports, func(other *port) bool { return other == p })
	s.open.Done()
}

// track counts a connection among those that Shutdown waits for, unless it must be refused.
func (s *Server) track(c *Conn) error {
	s.mu.Lock()
	full, late := len(s.conns) >= s.limits.conns, s.isDraining()
	if !full && !late {
		s.conns[c] = struct{}{}
		s.open.Add(1)
	}
	s.mu.Unlock()
	switch {
	case late:
		return ErrServerClosed
	case full:
		s.log.Warn("too many connections; refusing more", "limit", s.limits.conns, "peer", c.peer.String())
		return errors.New("too many connections")
	}
	return nil
}

func (s *Server) forget(c *Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

func (s *Server) connections() []*Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

func (s *Server) isDraining() bool { return s.draining.Err() != nil }

func (s *Server) allows(client netip.AddrPort) bool {
	if len(s.Allow) == 0 {
		return true
	}
	addr := client.Addr().WithZone("")
	return slices.ContainsFunc(s.Allow, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Shutdown stops reading, finishes the calls in hand, sends their replies and
// closes every socket. If ctx ends first, it calls Close and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.stopAccepting()
	defer s.Close()
	for _, c := range s.connections() {
		c.endInput(ErrServerClosed)
	}
	finished := make(chan struct{})
	go func() {
		s.open.Wait()
		close(finished)
	}()
	select {
	case <-finished:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close closes every socket and ends the handlers' context. It does not wait for
// the handlers. It always returns nil.
func (s *Server) Close() error {
	s.stopAccepting()
	s.cancel()
	s.mu.Lock()
	ports := slices.Clone(s.ports)
	s.mu.Unlock()
	for _, p := range ports {
		p.close()
	}
	for _, c := range s.connections() {
		c.close(ErrServerClosed)
	}
	return nil
}

func (s *Server) stopAccepting() {
	s.init()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drain()
}

// ServerStats describes a server's load at one moment.
type ServerStats struct {
	Conns    int // open connections
	Calls    int // detached calls
	Buffered int // bytes of unfinished records and unsent replies
}

// Stats returns the server's load, to compare with MaxConns, MaxCalls and MaxBuffered.
// MaxBuffered also counts the arguments of detached calls, which Buffered leaves out.
func (s *Server) Stats() ServerStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.budget == nil {
		return ServerStats{}
	}
	buffered := s.budget.Used(budget.Input) + s.budget.Used(budget.Results)
	return ServerStats{Conns: len(s.conns), Calls: s.budget.Calls(), Buffered: buffered}
}
