package rpcbind

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"
)

// systemTimeout bounds a conversation with the system's rpcbind, so that one
// that hangs holds up neither a server's start nor its exit.
const systemTimeout = 10 * time.Second

// A Mode says which portmapper [Register] uses. The empty Mode means ModeAuto.
type Mode string

// The modes.
const (
	// ModeAuto uses the system's rpcbind if one runs, and else starts a portmapper.
	// If it cannot register, the service goes unregistered and that is no error.
	ModeAuto Mode = "auto"
	// ModeSystem uses the system's rpcbind.
	ModeSystem Mode = "system"
	// ModeEmbedded starts a portmapper in this process, on port 111.
	ModeEmbedded Mode = "embedded"
	// ModeOff registers nothing.
	ModeOff Mode = "off"
)

// A Service is a program that listens on one port.
type Service struct {
	Program  uint32
	Versions []uint32
	// Addr is where it listens. The IPv6 wildcard stands for IPv4 too, as it
	// does in package net.
	Addr netip.AddrPort
	Mode Mode

	// Allow, unless empty, lists who beyond this machine may call an embedded
	// portmapper, and Logger takes its complaints. See [oncrpc.Server].
	Allow  []netip.Prefix
	Logger *slog.Logger

	// Networks lists what it serves there, of "tcp" and "udp". Empty means both.
	Networks []string
}

func (s Service) serves(network string) bool {
	return len(s.Networks) == 0 || slices.Contains(s.Networks, network)
}

// A Registration is the outcome of [Register].
type Registration struct {
	summary    string
	registered bool
	close      func() error
}

// Registered reports whether a portmapper took the service's entries.
func (r *Registration) Registered() bool { return r.registered }

// String says in one line where the service is registered. If it is not registered, the
// line says why, and gives an rpcinfo command that reaches the service directly.
func (r *Registration) String() string { return r.summary }

// Close removes the service's entries, or stops the embedded portmapper.
func (r *Registration) Close() error { return r.close() }

// Register advertises a service whose sockets are open; it need not serve yet.
// It replaces the entries of a server that has died, but never those of one
// that still runs. The context governs only the call itself.
//
// An embedded portmapper listens on the service's IP address, on loopback and,
// if it may, on /run/rpcbind.sock. It also hears broadcasts from that address's
// subnet. Other programs on the machine can register with it until its Registration
// is closed. So a process with several services calls Register once for each, in
// mode [ModeAuto], and closes the first one last.
func Register(ctx context.Context, s Service) (*Registration, error) {
	if len(s.Versions) == 0 || !s.Addr.IsValid() || s.Addr.Port() == 0 {
		return nil, errors.New("rpcbind: a Service needs a version, an IP address and a port")
	}
	for _, network := range s.Networks {
		if network != "tcp" && network != "udp" {
			return nil, fmt.Errorf(`rpcbind: a Service's networks are "tcp" and "udp", not %q`, network)
		}
	}
	s.Addr = netip.AddrPortFrom(s.Addr.Addr().Unmap(), s.Addr.Port())
	switch s.Mode {
	case ModeOff:
		return s.unregistered("not registered with a portmapper"), nil
	case ModeSystem:
		return advise(s.withSystem(ctx))
	case ModeEmbedded:
		return advise(s.withEmbedded())
	case ModeAuto, "":
		r, err := s.withEither(ctx)
		if err != nil {
			return s.unregistered("not registered: " + err.Error()), nil
		}
		return r, nil
	}
	return nil, fmt.Errorf("rpcbind: unknown mode %q", s.Mode)
}

func advise(r *Registration, err error) (*Registration, error) {
	if err != nil {
		return nil, fmt.Errorf("%w; mend that, or choose rpcbind mode auto or off to serve anyway", err)
	}
	return r, nil
}

func (s Service) withEither(ctx context.Context) (*Registration, error) {
	if r, err := s.withSystem(ctx); !errors.Is(err, errNoSystem) {
		return r, err
	}
	r, embeddedErr := s.withEmbedded()
	if embeddedErr == nil {
		return r, nil
	}
	// A server that started at the same moment may have taken the port.
	if r, err := s.withSystem(ctx); !errors.Is(err, errNoSystem) {
		return r, err
	}
	return nil, fmt.Errorf("no rpcbind runs, and %w", embeddedErr)
}

func registered(summary string, close func() error) *Registration {
	return &Registration{summary, true, sync.OnceValue(close)}
}

func (s Service) unregistered(why string) *Registration {
	ip := s.Addr.Addr()
	if ip.IsUnspecified() {
		ip = loopback
	}
	network := "tcp"
	if !s.serves(network) {
		network = "udp"
	}
	return &Registration{
		summary: fmt.Sprintf("%s; to find this server, run: rpcinfo -a %s -T %s %d",
			why, UniversalAddress(netip.AddrPortFrom(ip, s.Addr.Port())), netidOf(network, ip), s.Program),
		close: func() error { return nil },
	}
}

func (s Service) entries() (entries []Entry) {
	for _, version := range s.Versions {
		entries = append(entries, entriesAt(s.Program, version, s.Addr)...)
	}
	return slices.DeleteFunc(entries, func(e Entry) bool { return !s.serves(transports[e.NetID].network) })
}

func entriesAt(program, version uint32, addr netip.AddrPort) (entries []Entry) {
	if addr.Addr() == netip.IPv6Unspecified() {
		entries = entriesAt(program, version, netip.AddrPortFrom(netip.IPv4Unspecified(), addr.Port()))
	}
	for _, network := range []string{"tcp", "udp"} {
		entries = append(entries, Entry{program, version, netidOf(network, addr.Addr()), UniversalAddress(addr), ownerName(os.Geteuid())})
	}
	return entries
}
