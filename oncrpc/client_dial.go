package oncrpc

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/reserved"
	"github.com/hapax-rpc/hapax/internal/sockerr"
)

const (
	// attemptTime bounds one attempt to connect, with its probe and handshake.
	attemptTime = 10 * time.Second
	// samePortTime is how much of that a redial from the last link's port may take.
	samePortTime = 2 * time.Second
	// silentAddress is how long one of a name's addresses may be silent on UDP before
	// the others are asked.
	silentAddress = 500 * time.Millisecond
)

// An endpoint is a server as its clients see it: the link to it, and the calls that
// wait for its replies.
type endpoint struct {
	dialer           Dialer
	network, address string
	transport        Transport

	ctx    context.Context // it ends at Close
	cancel context.CancelFunc
	xid    atomic.Uint32
	link   atomic.Pointer[link]

	heard      atomic.Bool  // the server has answered at least once
	largest    atomic.Int64 // the longest arguments that it has answered
	callers    atomic.Int32 // goroutines in a call, answered or not
	unanswered atomic.Int32
	spare      sync.Pool // of *pending; not global, since their channels must stay in a synctest bubble

	started, retransmissions, redials atomic.Uint64

	mu        sync.Mutex
	calls     map[uint32]*pending // by XID
	attempt   *attempt            // nil unless one is under way
	outage    context.Context     // it ends at the next new link
	endOutage context.CancelFunc
}

func newEndpoint(d *Dialer, transport Transport, network, address string) *endpoint {
	e := &endpoint{dialer: *d, transport: transport, network: network, address: address, calls: map[uint32]*pending{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.outage, e.endOutage = context.WithCancel(e.ctx)
	e.xid.Store(rand.Uint32()) // so that a restarted client does not meet its old replies
	e.largest.Store(minSuspectArgs)
	if d.Poll == 0 {
		e.dialer.Poll = DefaultPoll
	}
	if d.DeadAfter == 0 {
		e.dialer.DeadAfter = defaultDeadAfter
	}
	return e
}

func (e *endpoint) nextXID() uint32 {
	for {
		if xid := e.xid.Add(1); xid != 0 {
			return xid
		}
	}
}

func (e *endpoint) isShared() bool { return e.callers.Load() > 1 }

func (e *endpoint) close() {
	e.cancel()
	if l := e.link.Load(); l != nil {
		l.fail(net.ErrClosed)
	}
}

// An attempt makes a link for all the calls that wait for one. It belongs to none of
// them: a dial that one caller cut short would cost the others their port.
type attempt struct {
	done chan struct{}
	link *link
	err  error
}

// connect returns a link that has not failed, and dials one if it must.
func (e *endpoint) connect(ctx context.Context, p Proc) (*link, error) {
	if l := e.link.Load(); l != nil && l.failure() == nil {
		return l, nil
	} else if l != nil && e.dialer.NoRedial && e.transport != UDP {
		return nil, finalError{l.failure()}
	}
	e.mu.Lock()
	a := e.attempt
	if a == nil {
		a = &attempt{done: make(chan struct{})}
		e.attempt = a
		go e.makeAttempt(a, p)
	}
	e.mu.Unlock()
	select {
	case <-a.done:
		return a.link, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (e *endpoint) makeAttempt(a *attempt, p Proc) {
	defer close(a.done)
	a.link, a.err = e.relink(p)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.attempt = nil
	if a.err == nil {
		e.endOutage()
		e.outage, e.endOutage = context.WithCancel(e.ctx)
	}
}

// reconnected returns a channel that is closed at the next new link, or at Close.
func (e *endpoint) reconnected() <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.outage.Done()
}

func (e *endpoint) relink(p Proc) (*link, error) {
	old := e.link.Load()
	if old != nil && (old.failure() == nil || e.dialer.NoRedial && e.transport != UDP) {
		return old, nil // it was made while this attempt's caller was on its way
	}
	ctx, cancel := context.WithTimeout(e.ctx, attemptTime)
	defer cancel()
	l, err := e.dial(ctx, old, p)
	if err != nil {
		return nil, err
	}
	e.link.Store(l)
	if e.ctx.Err() != nil { // Close came too early to see this link
		l.fail(net.ErrClosed)
	}
	if old != nil {
		e.redials.Add(1)
		if e.dialer.OnRedial != nil {
			go e.dialer.OnRedial(old.failure())
		}
	}
	return l, nil
}

// dial makes the link that follows old, which may be nil.
func (e *endpoint) dial(ctx context.Context, old *link, p Proc) (*link, error) {
	var socket net.Conn
	var addresses []netip.AddrPort
	var err error
	switch {
	case e.dialer.DialContext != nil:
		socket, err = e.dialer.DialContext(ctx, e.network, e.address)
	case e.transport == UDP:
		socket, addresses, err = e.dialUDP(ctx, old)
	case e.transport == Unix:
		socket, err = new(net.Dialer).DialContext(ctx, e.network, e.address)
	case old != nil:
		socket, err = e.redialTCP(ctx, old.local.Port())
	default:
		socket, err = e.fromNewPort(func(port uint16) (net.Conn, error) { return e.dialTCP(ctx, port) })
	}
	if err != nil {
		return nil, err
	}
	l := newLink(e, socket, addresses)
	if e.dialer.TLS != nil {
		l.stream, err = e.secure(ctx, socket, p)
	}
	if err == nil {
		err = l.start()
	}
	if err != nil {
		abort(socket)
		return nil, err
	}
	return l, nil
}

// redialTCP comes from the same port if it can: a server's cache knows a client by its port.
func (e *endpoint) redialTCP(ctx context.Context, port uint16) (net.Conn, error) {
	fromSamePort := func() (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, samePortTime)
		defer cancel()
		return e.dialTCP(ctx, port)
	}
	socket, err := fromSamePort()
	silent := isTimeout(err)
	if !silent && !isPortTaken(err) {
		return socket, err
	}
	// Whatever lost the last connection may go on dropping that port's packets.
	socket, err = e.fromNewPort(func(port uint16) (net.Conn, error) { return e.dialTCP(ctx, port) })
	if err == nil && silent {
		if same, err := fromSamePort(); err == nil { // no: it was an outage, and has just ended
			abort(socket)
			return same, nil
		}
	}
	return socket, err
}

// fromNewPort opens a socket on port 0, or on a reserved port if the Dialer says so.
func (e *endpoint) fromNewPort(open func(port uint16) (net.Conn, error)) (net.Conn, error) {
	if !e.dialer.ReservedPort {
		return open(0)
	}
	for _, port := range reserved.Ports() {
		socket, err := open(port)
		if errors.Is(err, os.ErrPermission) {
			return nil, fmt.Errorf("a reserved port needs root: %w", err)
		}
		if !isPortTaken(err) {
			return socket, err
		}
	}
	return nil, errors.New("every reserved port is in use")
}

// dialTCP binds even port 0. One that connect picks is shared with other sockets, and
// then cannot be bound for a redial.
func (e *endpoint) dialTCP(ctx context.Context, port uint16) (net.Conn, error) {
	d := net.Dialer{LocalAddr: &net.TCPAddr{Port: int(port)}}
	socket, err := d.DialContext(ctx, e.network, e.address)
	if port == 0 && isPortTaken(err) { // binding runs out of ports sooner than connecting does
		return new(net.Dialer).DialContext(ctx, e.network, e.address)
	}
	return socket, withoutSource(err)
}

// withoutSource leaves out a local address of ":0", which would only puzzle a reader.
func withoutSource(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		op.Source = nil
	}
	return err
}

func isPortTaken(err error) bool {
	call, ok := errors.AsType[*os.SyscallError](err)
	return ok && (call.Syscall == "bind" || call.Err == sockerr.EADDRNOTAVAIL || call.Err == sockerr.EADDRINUSE)
}

// abort closes a socket with a reset. That leaves no TIME_WAIT behind, so the next
// link can have the same port.
func abort(socket net.Conn) {
	if tcp, ok := socket.(*net.TCPConn); ok {
		tcp.SetLinger(0)
	}
	socket.Close()
}

// dialUDP opens a socket for the name's next address. It returns all the addresses,
// beginning with that one.
func (e *endpoint) dialUDP(ctx context.Context, old *link) (net.Conn, []netip.AddrPort, error) {
	addresses, err := resolveUDP(ctx, e.network, e.address)
	if err != nil {
		return nil, nil, err
	}
	if old != nil {
		if moved, ok := errors.AsType[movedError](old.failure()); ok {
			addresses = rotate(addresses, slices.Index(addresses, moved.to))
		} else {
			addresses = rotate(addresses, slices.Index(addresses, old.addresses[0])+1)
		}
	}
	for range addresses {
		var socket net.Conn
		socket, err = e.fromNewPort(func(port uint16) (net.Conn, error) { return e.openUDP(addresses[0], port) })
		if err == nil {
			return socket, addresses, nil
		}
		addresses = rotate(addresses, 1)
	}
	return nil, nil, err
}

func rotate[T any](s []T, first int) []T { return slices.Concat(s[max(first, 0):], s[:max(first, 0)]) }

func resolveUDP(ctx context.Context, network, address string) ([]netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, network, service)
	if err != nil {
		return nil, err
	}
	literal, err := netip.ParseAddr(host) // the resolver would drop its zone
	hosts := []netip.Addr{literal}
	if host == "" {
		hosts[0] = netip.IPv4Unspecified()
		if network == "udp6" {
			hosts[0] = netip.IPv6Unspecified()
		}
	} else if err != nil {
		hosts, err = net.DefaultResolver.LookupNetIP(ctx, "ip"+strings.TrimPrefix(network, "udp"), host)
		if err != nil {
			return nil, err
		}
	}
	var addresses []netip.AddrPort
	for _, host := range hosts {
		if a := netip.AddrPortFrom(host.Unmap(), uint16(port)); !slices.Contains(addresses, a) {
			addresses = append(addresses, a)
		}
	}
	return addresses, nil
}

func (e *endpoint) openUDP(to netip.AddrPort, port uint16) (net.Conn, error) {
	local := &net.UDPAddr{Port: int(port)}
	if !e.dialer.AnySource {
		socket, err := net.DialUDP(e.network, local, net.UDPAddrFromAddrPort(to))
		return socket, withoutSource(err)
	}
	if to.Addr().Is4() {
		return net.ListenUDP("udp4", local)
	}
	return net.ListenUDP("udp6", local)
}

// A movedError ends a UDP link whose address is silent while another answers.
type movedError struct{ to netip.AddrPort }

func (e movedError) Error() string { return fmt.Sprintf("no reply, but %v answers", e.to) }

// seekAddress pings the name's addresses in turn, and moves to the first that answers.
// Sending the call itself to each could run it twice.
func (e *endpoint) seekAddress(ctx context.Context, l *link, proc Proc) {
	d := Dialer{Retransmit: pingTime / 8, ReservedPort: e.dialer.ReservedPort, AnySource: e.dialer.AnySource}
	isAlive := func(address netip.AddrPort) bool {
		c := d.NewClient(e.network, address.String())
		defer c.Close()
		return c.ping(ctx, proc, ResendTimer)
	}
	for i, address := range l.addresses {
		if e.heard.Load() || l.failure() != nil {
			return
		}
		if isAlive(address) {
			// A busy server may have woken just now, and answer at all its addresses.
			if i > 0 && !isAlive(l.addresses[0]) && !e.heard.Load() {
				l.fail(movedError{address})
			}
			return
		}
	}
}
