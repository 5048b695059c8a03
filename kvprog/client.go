package kvprog

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// closeTimeout bounds Close. What it fails to free, the lease will.
const closeTimeout = time.Second

// A Client calls the KV program. It is safe for concurrent use.
//
// Once any server has answered, a call is sent again across lost messages,
// reconnects, restarts and failovers until its context ends. Before that, it
// also fails when every address has refused the connection.
//
// A verdict other than KV_OK is returned as an error of type [KVStatus]. A write that may
// or may not have run returns [ErrUnknownOutcome].
type Client struct {
	route  route
	scheme scheme
	closed atomic.Bool
}

// A scheme is one version of the program, from the client's side.
type scheme interface {
	get(context.Context, KVKey) (KVResult, error)
	write(context.Context, KVWrite) (KVResult, error)
	close(context.Context) error
}

// Get returns key's value and revision, or KV_NOENT.
func (c *Client) Get(ctx context.Context, key string) (KVEntry, error) {
	if err := c.check(key, nil); err != nil {
		return KVEntry{}, err
	}
	return entryOf(c.scheme.get(ctx, KVKey(key)))
}

// Put replaces key's value. The entry has the new revision.
func (c *Client) Put(ctx context.Context, key string, value []byte) (KVEntry, error) {
	return c.write(ctx, key, value, KVWrite{Op: KV_OP_PUT, Put: KVPair{Key: KVKey(key), Value: value}})
}

// Append extends key's value; a missing key counts as empty. The entry has the
// new revision and the value from before.
func (c *Client) Append(ctx context.Context, key string, value []byte) (KVEntry, error) {
	return c.write(ctx, key, value, KVWrite{Op: KV_OP_APPEND, Append: KVPair{Key: KVKey(key), Value: value}})
}

// Delete removes key, or returns KV_NOENT.
func (c *Client) Delete(ctx context.Context, key string) (KVEntry, error) {
	return c.write(ctx, key, nil, KVWrite{Op: KV_OP_DELETE, Key: KVKey(key)})
}

// Create sets a key that is missing, or returns KV_EXIST. Until the key next changes,
// another Create with the same verifier gets the first one's result, whichever client
// sends it. The zero verifier stands for a new random one.
func (c *Client) Create(ctx context.Context, key string, value []byte, verifier KVVerifier) (KVEntry, error) {
	if verifier == (KVVerifier{}) {
		rand.Read(verifier[:])
	}
	return c.write(ctx, key, value, KVWrite{Op: KV_OP_CREATE, Create: KVCreateArgs{Key: KVKey(key), Value: value, Verifier: verifier}})
}

// Swap replaces key's value if the key is at revision, or returns KV_CONFLICT.
// Revision 0 stands for a missing key.
func (c *Client) Swap(ctx context.Context, key string, revision uint64, value []byte) (KVEntry, error) {
	return c.write(ctx, key, value, KVWrite{Op: KV_OP_SWAP, Swap: KVSwapArgs{Key: KVKey(key), Value: value, Revision: revision}})
}

// List returns one page of the keys that start with prefix and sort above
// after. A limit of 0 asks for the most. A page may be short and have More.
func (c *Client) List(ctx context.Context, prefix, after string, limit uint32) (KVPage, error) {
	if err := cmp.Or(c.check(prefix, nil), c.check(after, nil)); err != nil {
		return KVPage{}, err
	}
	result, err := read(ctx, &c.route, func(ctx context.Context, rpc *oncrpc.Client) (KVListResult, KVStatus, error) {
		result, err := NewKVV1Client(rpc).KVList(ctx, KVListArgs{Prefix: KVKey(prefix), After: KVKey(after), Limit: limit})
		return result, result.Status, err
	})
	return result.Page, err
}

// NextID returns an id above every id that the store has handed out.
func (c *Client) NextID(ctx context.Context) (uint64, error) {
	result, err := read(ctx, &c.route, func(ctx context.Context, rpc *oncrpc.Client) (KVIDResult, KVStatus, error) {
		result, err := NewKVV1Client(rpc).KVNextID(ctx)
		return result, result.Status, err
	})
	return result.ID, err
}

// ServerStats returns the counters of the server, or of the node that answers.
func (c *Client) ServerStats(ctx context.Context) (KVStats, error) {
	return read(ctx, &c.route, func(ctx context.Context, rpc *oncrpc.Client) (KVStats, KVStatus, error) {
		stats, err := NewKVV1Client(rpc).KVStats(ctx)
		return stats, KV_OK, err
	})
}

// ClientStats counts what a [Client] has done.
type ClientStats struct {
	Calls           uint64 // RPC calls, each with an XID of its own
	Retransmissions uint64 // copies sent under the XID of an earlier one
	Retries         uint64 // calls that repeated an earlier one under a new XID
	Redials         uint64 // connections made to replace one that broke
	Failovers       uint64 // changes of the address in use
}

// Stats returns the client's own counts.
func (c *Client) Stats() ClientStats { return c.route.stats() }

// Close frees what the server keeps for the client, trying for a second at
// most, and ends the calls in flight.
func (c *Client) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	defer c.route.close()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return c.scheme.close(ctx)
}

func (c *Client) write(ctx context.Context, key string, value []byte, w KVWrite) (KVEntry, error) {
	if err := c.check(key, value); err != nil {
		return KVEntry{}, err
	}
	return entryOf(c.scheme.write(ctx, w))
}

func (c *Client) check(key string, value []byte) error {
	switch {
	case c.closed.Load():
		return net.ErrClosed
	case len(key) > KV_MAX_KEY:
		return fmt.Errorf("%w: a key has at most %d bytes", xdr.ErrBound, KV_MAX_KEY)
	case len(value) > KV_MAX_VALUE:
		return fmt.Errorf("%w: a value has at most %d bytes", xdr.ErrBound, KV_MAX_VALUE)
	}
	return nil
}

func entryOf(result KVResult, err error) (KVEntry, error) {
	if err != nil {
		return KVEntry{}, err
	}
	return result.Entry, result.Status.err()
}
