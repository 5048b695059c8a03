package lab

import (
	"context"
	"errors"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// retransmit is short so that the lab is quick. No result depends on it.
const retransmit = 40 * time.Millisecond

// A client is the Go client, with what it sees going into the run's history.
type client struct {
	run        *run
	id         int
	kv         *kvprog.Client
	unrecorded bool
}

// client returns a client on UDP.
func (r *run) client(name string, addresses ...string) *client {
	return r.clientOn("udp", name, addresses...)
}

func (r *run) clientOn(transport, name string, addresses ...string) *client {
	dialer := kvprog.Dialer{Scheme: kvprog.Scheme(r.scheme), Failover: 5 * retransmit}
	if r.scheme == None || r.scheme == Stored {
		dialer.Scheme = kvprog.SchemeDRC
	}
	// The machine name tells the diagram, and a reader of the capture, who called.
	dialer.RPC = oncrpc.Dialer{Retransmit: retransmit, Cred: oncrpc.Cred{Flavor: oncrpc.AuthSys, Machine: name}}
	kv, err := dialer.NewClient(transport, addresses...)
	r.check(err)
	r.atEnd(func() { kv.Close() })
	r.clients++
	return &client{run: r, id: r.clients, kv: kv}
}

func get(key string) history.Op { return history.Op{Kind: history.Get, Key: key} }

func put(key, value string) history.Op { return history.Op{Kind: history.Put, Key: key, Value: value} }

func appendTo(key, value string) history.Op {
	return history.Op{Kind: history.Append, Key: key, Value: value}
}

func create(key, value, verifier string) history.Op {
	return history.Op{Kind: history.Create, Key: key, Value: value, Verifier: verifier}
}

// do returns op with its reply.
func (c *client) do(op history.Op) history.Op { return c.doUntil(c.run.ctx, op) }

func (c *client) doUntil(ctx context.Context, op history.Op) history.Op {
	op.Client = c.id
	op = c.run.recorder.Begin(op)
	var entry kvprog.KVEntry
	var err error
	switch value := []byte(op.Value); op.Kind {
	case history.Get:
		entry, err = c.kv.Get(ctx, op.Key)
	case history.Put:
		entry, err = c.kv.Put(ctx, op.Key, value)
	case history.Append:
		entry, err = c.kv.Append(ctx, op.Key, value)
	case history.Swap:
		entry, err = c.kv.Swap(ctx, op.Key, op.Expect, value)
	case history.Create:
		var verifier kvprog.KVVerifier
		copy(verifier[:], op.Verifier)
		entry, err = c.kv.Create(ctx, op.Key, value, verifier)
	case history.ID:
		op.ID, err = c.kv.NextID(ctx)
	default:
		panic("lab: no experiment may use " + string(op.Kind))
	}
	op.Result = string(entry.Value)
	op.Revision = entry.Revision
	op.Status = history.StatusOK
	if status, ok := errors.AsType[kvprog.KVStatus](err); ok {
		op.Status = status.String()
	} else if err != nil {
		op.Status = history.StatusUnknown
	}
	if !c.unrecorded {
		c.run.recorder.End(op)
	}
	return op
}

// begin starts op. The function that it returns waits for the reply.
func (c *client) begin(ctx context.Context, op history.Op) (finish func() history.Op) {
	reply := make(chan history.Op, 1)
	go func() { reply <- c.doUntil(ctx, op) }()
	return func() history.Op {
		c.run.await("the client's reply", func() bool { return len(reply) > 0 })
		return <-reply
	}
}

// lose has the network drop every copy of op, and the client give up on it.
func (c *client) lose(op history.Op) {
	ctx, giveUp := context.WithCancel(c.run.ctx)
	defer giveUp()
	lost := c.run.net.loseNext()
	finish := c.begin(ctx, op)
	c.run.await("a call to lose", lost)
	giveUp()
	finish()
}
