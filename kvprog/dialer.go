package kvprog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// A Scheme is the way in which the server recognises a repeated write.
type Scheme string

// The schemes, strongest first.
const (
	// SchemeSession numbers each write within a slot of a session (version 3).
	// A write never runs twice.
	SchemeSession Scheme = "session"
	// SchemeClerk numbers each write under an id of the client's choice (version 2). A
	// write runs twice only if its retry comes after the lease has ended.
	SchemeClerk Scheme = "clerk"
	// SchemeDRC relies on the server's cache of XIDs (version 1). A write runs
	// twice if its retry meets an eviction, a restart or another node.
	SchemeDRC Scheme = "drc"
)

const (
	defaultSlots    = 64
	defaultFailover = 750 * time.Millisecond
)

// A Dialer holds a client's options. The zero value is ready to use.
type Dialer struct {
	// Scheme is SchemeSession if empty.
	Scheme Scheme
	// Slots bounds the writes in flight under a session, and the calls in
	// flight under clerks. More wait their turn. Zero means 64, and the most
	// is KV_MAX_SLOTS.
	Slots int
	// Failover is how long one address may stay silent before a call goes to the next one
	// as well. While calls are slow, the wait grows to three times their latency, up to
	// eight times Failover. Zero means 750 ms.
	Failover time.Duration
	// RPC has the credential, TLS and the first wait before a retransmission.
	// The server expects retries, so Resend is ResendTimer by default, on a stream too.
	RPC oncrpc.Dialer
}

// NewClient returns a client with the default options. See [Dialer.NewClient].
func NewClient(network string, addresses ...string) (*Client, error) {
	return new(Dialer).NewClient(network, addresses...)
}

// NewClient returns a client of one server, or of the nodes of one cluster.
// The network is "tcp", "udp" or "unix"; a client on "udp" uses TCP for what
// does not fit a datagram. It sends nothing before its first call.
func (d *Dialer) NewClient(network string, addresses ...string) (*Client, error) {
	if err := d.check(network, addresses); err != nil {
		return nil, err
	}
	c := &Client{route: route{failover: cmp.Or(d.Failover, defaultFailover)}}
	c.route.life, c.route.end = context.WithCancel(context.Background())
	rpc := d.RPC
	rpc.Resend = cmp.Or(rpc.Resend, oncrpc.ResendTimer)
	for _, address := range addresses {
		n := node{address: address, usual: rpc.NewClient(network, address)}
		if network == "udp" {
			n.stream = rpc.NewClient("tcp", address)
		}
		c.route.nodes = append(c.route.nodes, n)
	}
	switch slots := cmp.Or(d.Slots, defaultSlots); cmp.Or(d.Scheme, SchemeSession) {
	case SchemeSession:
		c.scheme = &sessions{route: &c.route, slots: slots}
	case SchemeClerk:
		c.scheme = &clerks{route: &c.route, pool: newSlotPool(slots)}
	case SchemeDRC:
		c.scheme = xids{&c.route}
	default:
		c.route.close()
		return nil, fmt.Errorf("kvprog: unknown scheme %q: want session, clerk or drc", d.Scheme)
	}
	return c, nil
}

func (d *Dialer) check(network string, addresses []string) error {
	switch {
	case network != "tcp" && network != "udp" && network != "unix":
		return fmt.Errorf("kvprog: unknown network %q: want tcp, udp or unix", network)
	case network == "udp" && d.RPC.TLS != nil:
		return errors.New("kvprog: TLS needs TCP")
	case d.Slots < 0 || d.Slots > KV_MAX_SLOTS:
		return fmt.Errorf("kvprog: %d slots: want 1 to %d", d.Slots, KV_MAX_SLOTS)
	case len(addresses) == 0:
		return errors.New("kvprog: no address")
	}
	for _, address := range addresses {
		if _, _, err := net.SplitHostPort(address); err != nil && network != "unix" {
			return fmt.Errorf("kvprog: %w", err)
		}
	}
	return nil
}
