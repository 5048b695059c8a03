package rpcbind

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// pingTimeout is how long the server behind an old entry has to show that it lives.
const pingTimeout = 2 * time.Second

var errNoSystem = errors.New("no rpcbind answers on " + socketPath + " or on port 111")

// dialSystem prefers the unix socket: rpcbind learns the caller's user from it,
// and takes registrations over IP only from root, if at all.
func dialSystem(ctx context.Context) (*Client, error) {
	c, err := Dial(ctx, "unix", socketPath)
	if err != nil {
		c, err = Dial(ctx, "tcp", loopback.String())
	}
	if err != nil {
		return nil, errNoSystem
	}
	return c, nil
}

func (s Service) withSystem(ctx context.Context) (*Registration, error) {
	ctx, cancel := context.WithTimeout(ctx, systemTimeout)
	defer cancel()
	c, err := dialSystem(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if err := s.removeDead(ctx, c); err != nil {
		return nil, err
	}
	for _, e := range s.entries() {
		taken, err := c.Set(ctx, e)
		switch {
		case taken, errors.Is(err, errors.ErrUnsupported) && s.Addr.Addr().IsUnspecified():
		case err != nil:
			s.withdraw()
			return nil, fmt.Errorf("registering with rpcbind: %w", err)
		default:
			s.withdraw()
			return nil, fmt.Errorf("rpcbind refused program %d version %d on %s, whose entry may be another user's "+
				"(as root, 'rpcinfo -d %[1]d %[2]d' removes it)", e.Program, e.Version, e.NetID)
		}
	}
	return registered("registered with the portmapper that was running", s.withdraw), nil
}

// removeDead clears the entries that dead servers left for the service's versions.
// If a live server holds one that the service needs, it fails and changes nothing.
func (s Service) removeDead(ctx context.Context, c *Client) error {
	all, err := dump.inNewest(ctx, c) // version 2 would hide addresses
	if err != nil {
		return fmt.Errorf("asking rpcbind for its entries: %w", err)
	}
	var dead []Entry
	alive := map[string]bool{} // by address, since a server has many entries at one
	// TCP comes first, because it tells a dead server from a slow one at once.
	for _, network := range []string{"tcp", "udp"} {
		for _, old := range all {
			if old.Program != s.Program || !slices.Contains(s.Versions, old.Version) || transports[old.NetID].network != network {
				continue
			}
			_, asked := alive[old.Address]
			switch {
			case s.holds(old):
				alive[old.Address] = false
			case asked:
			case network == "udp" && !s.serves(network):
				continue // it may be this program's other half, which is silent until it serves
			default:
				alive[old.Address] = lives(ctx, c, old)
			}
			if !alive[old.Address] {
				dead = append(dead, old)
			} else if slices.ContainsFunc(s.entries(), old.sameService) {
				addr, _ := old.AddrPort()
				return fmt.Errorf("program %d is registered to a live server at %v", s.Program, addr)
			}
		}
	}
	for _, old := range dead {
		if _, err := c.Unset(ctx, old); err != nil {
			return fmt.Errorf("removing a dead server's entry from rpcbind: %w", err)
		}
	}
	return nil
}

func (e Entry) sameService(other Entry) bool {
	return e.Program == other.Program && e.Version == other.Version && e.NetID == other.NetID
}

// holds reports whether e points at the service's own sockets, which whoever made it therefore no longer has.
func (s Service) holds(e Entry) bool {
	theirs, ok := e.AddrPort()
	a, b := s.Addr.Addr().WithZone(""), theirs.Addr()
	overlap := a == b || a.Is6() && a.IsUnspecified() ||
		a.Is4() == b.Is4() && (a.IsUnspecified() || b.IsUnspecified())
	return ok && overlap && theirs.Port() == s.Addr.Port() && s.serves(transports[e.NetID].network)
}

// lives reports whether e's server still runs. One that takes a connection but
// does not answer may be paused, full or deaf to us, so it counts as alive.
func lives(ctx context.Context, c *Client, e Entry) bool {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	err := c.Ping(ctx, e)
	if _, answered := errors.AsType[*oncrpc.Error](err); answered || err == nil {
		return !servesOther(err)
	}
	connected := errors.Is(err, oncrpc.ErrUnanswered) || errors.Is(err, oncrpc.ErrNotSent) // a call's errors, not a dial's
	return connected && transports[e.NetID].network == "tcp"
}

// withdraw removes the service's entries, but none that another server has made since.
func (s Service) withdraw() error {
	ctx, cancel := context.WithTimeout(context.Background(), systemTimeout)
	defer cancel()
	c, err := dialSystem(ctx)
	if err != nil {
		return nil // the entries went with the portmapper
	}
	defer c.Close()
	all, err := dump.inNewest(ctx, c)
	for _, e := range all {
		if err == nil && slices.ContainsFunc(s.entries(), e.sameService) && s.holds(e) {
			_, err = c.Unset(ctx, e)
		}
	}
	if err != nil {
		return fmt.Errorf("removing this server's entries from rpcbind: %w", err)
	}
	return nil
}
