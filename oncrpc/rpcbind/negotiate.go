package rpcbind

import (
	"context"
	"errors"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
)

// A step that has another behind it gets a sixth of the time that is left, and at most
// a second. So after versions 4 and 3 were silent, version 2 has two thirds.
const (
	maxPatience   = time.Second
	patienceShare = 6
)

// impatient returns the context for such a step.
func impatient(ctx context.Context) (context.Context, context.CancelFunc) {
	patience := maxPatience
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/patienceShare)
	}
	return context.WithTimeout(ctx, patience)
}

// binder is what versions 3 and 4 have in common.
type binder interface {
	Set(context.Context, prot.Binding) (bool, error)
	Unset(context.Context, prot.Binding) (bool, error)
	GetAddr(context.Context, prot.Binding) (prot.Universal, error)
	Dump(context.Context) (prot.BindingList, error)
}

// A request is one thing to ask of a portmapper, as versions 3 and 4 ask it and as version 2 does.
type request[T any] struct {
	newer func(context.Context, binder) (T, error)
	older func(context.Context, *prot.V2Client) (T, error)
}

// in makes the request in one version.
func (r request[T]) in(ctx context.Context, c *Client, version uint32) (result T, err error) {
	conn := c.acquire()
	switch version {
	case prot.V4:
		result, err = r.newer(ctx, prot.NewV4Client(conn.rpc))
	case prot.V3:
		result, err = r.newer(ctx, prot.NewV3Client(conn.rpc))
	default:
		result, err = r.older(ctx, prot.NewV2Client(conn.rpc))
	}
	c.release(conn, errors.Is(err, oncrpc.ErrUnanswered))
	return result, err
}

// versions returns those that c may use, newest first.
func (c *Client) versions() []uint32 {
	if prot.V2 <= c.Version && c.Version <= prot.V4 {
		return []uint32{c.Version}
	}
	return []uint32{prot.V4, prot.V3, prot.V2}
}

// inNewest makes the request in the newest version that the portmapper does not deny.
func (r request[T]) inNewest(ctx context.Context, c *Client) (result T, err error) {
	for _, version := range c.versions() {
		result, err = r.in(ctx, c, version)
		if !servesOther(err) {
			break
		}
	}
	return result, err
}

// inAny tries each version until one succeeds. The portmappers of small devices meet
// a version that they lack with any error, with silence, or with a wrong reply.
func (r request[T]) inAny(ctx context.Context, c *Client) (T, error) {
	var none T
	var failure error
	queue := c.versions()
	for i := 0; i < len(queue); i++ {
		version := queue[i]
		notRegistered := errors.Is(failure, ErrNotRegistered)
		if notRegistered && version == prot.V2 && c.host.Is6() {
			break // version 2 would give a port of IPv4
		}
		step := ctx
		if notRegistered || i < len(queue)-1 && version != prot.V2 {
			var cancel context.CancelFunc
			step, cancel = impatient(ctx)
			defer cancel()
		}
		result, err := r.in(step, c, version)
		if err == nil {
			return result, nil
		}
		if !notRegistered && (failure == nil || !servesOther(err)) {
			failure = err
		}
		if ctx.Err() != nil {
			break
		}
		// A version that was cut short may only be slow. It has the rest of the time if all others fail.
		if step.Err() != nil && len(queue) == len(c.versions()) && !notRegistered {
			queue = append(queue, version)
		}
	}
	return none, failure
}

// servesOther reports whether a server answered that it lacks the program or the version.
// Small devices deny the whole program rather than name their versions.
func servesOther(err error) bool {
	return errors.Is(err, oncrpc.ErrProgMismatch) || errors.Is(err, oncrpc.ErrProgUnavail)
}
