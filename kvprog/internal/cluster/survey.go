package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/internal/sockerr"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// reportTimeout is how long a node may take to say what it knows.
const reportTimeout = time.Second

// A reply is what came of asking for a node's report.
type reply struct {
	Report
	Details
	address string
	err     error
}

// format1Details stand for those of a node that is too old to give any.
var format1Details = Details{Version: "unknown", NewestFormat: 1, AgreedFormat: 1}

// A survey is the replies of several nodes.
type survey []reply

// dial returns a client that sends no copy of a call while its connection lasts.
func (p Peers) dial(address string) *oncrpc.Client {
	dialer := oncrpc.Dialer{TLS: p.TLS, Retransmit: 24 * time.Hour, Poll: -1, MaxRecord: maxReceiptBytes}
	return dialer.NewClient("tcp", address)
}

// ask gets the report of whatever node is at an address.
func (p Peers) ask(ctx context.Context, address string) reply {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	client := p.dial(address)
	defer client.Close()
	peer := NewPeerV1Client(client)
	report, err := peer.PeerReport(ctx)
	var details Details
	if err == nil {
		details, err = peer.PeerDetails(ctx)
	}
	switch {
	case err == nil:
		return reply{Report: report, Details: details, address: address}
	case errors.Is(err, oncrpc.ErrProcUnavail):
		return reply{Report: report, Details: format1Details, address: address}
	case errors.Is(err, oncrpc.ErrProgUnavail):
		err = errors.New("that is a server's address for clients, and not the one that it has in --cluster")
	case errors.Is(err, oncrpc.ErrAuthTooWeak):
		err = errors.New("it demands TLS: give --tls-ca, --tls-cert and --tls-key")
	case errors.Is(err, oncrpc.ErrUnanswered):
		err = errSilent
	case errors.Is(err, sockerr.ECONNREFUSED):
		err = errors.New("nothing listens there")
	case errors.Is(err, context.DeadlineExceeded):
		err = errors.New("it cannot be reached")
	}
	return reply{address: address, err: err}
}

// locate gets a member's report, from the first of its routes that leads to it.
func (p Peers) locate(ctx context.Context, m Member) (a reply) {
	for _, address := range p.routes(m) {
		a = p.ask(ctx, address)
		if a.err == nil && !a.Self.is(m) {
			a = reply{address: address, err: errStranger}
		}
		if a.err == nil || errors.Is(a.err, errSilent) {
			break
		}
	}
	return a
}

var (
	errStranger = errors.New("another node, or an emptied directory, is at its address")
	errSilent   = errors.New("it does not answer")
)

// surveyOf asks about all the subjects at once.
func surveyOf[T any](ctx context.Context, subjects []T, ask func(context.Context, T) reply) survey {
	replies := make(survey, len(subjects))
	var asking sync.WaitGroup
	for i, subject := range subjects {
		asking.Go(func() { replies[i] = ask(ctx, subject) })
	}
	asking.Wait()
	return replies
}

// surveyListed asks the other nodes of the list, in the order of their names.
func (n *Node) surveyListed(ctx context.Context) survey {
	names := slices.DeleteFunc(n.config.names(), func(name string) bool { return name == n.config.Name })
	return surveyOf(ctx, names, func(ctx context.Context, name string) reply {
		a := n.peers().ask(ctx, n.config.Addresses[name])
		if a.err == nil && string(a.Self.Name) != name {
			a.err = fmt.Errorf("the node there is %s", a.Self.Name)
		}
		if a.err != nil {
			a.err = fmt.Errorf("%s at %s: %w", name, a.address, a.err)
		}
		return a
	})
}

func (s survey) of(cluster Token) survey {
	return slices.DeleteFunc(slices.Clone(s), func(a reply) bool { return a.Cluster != cluster })
}

// best returns the best informed reply of a node that is in a cluster, or nil.
func (s survey) best() (best *reply) {
	for i := range s {
		a := &s[i]
		if !a.Cluster.isNone() && (best == nil || cmp.Or(cmp.Compare(a.Term, best.Term), a.rank()-best.rank(), cmp.Compare(a.LastIndex, best.LastIndex)) > 0) {
			best = a
		}
	}
	return best
}

func (r *Report) rank() int {
	if r.Leads {
		return 1
	}
	return 0
}

func (r *Report) counts(m Member) bool { return slices.ContainsFunc(r.Members, m.is) }

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
