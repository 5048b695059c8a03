package lab

import (
	"net"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

var xidCollision = experiment{name: "xid-collision", title: "two clients use one XID", trials: []trial{
	{scheme: DRC, variant: "scope-host", perform: collide(drc.ScopeHost), executed: 0, cure: "default",
		why: "With --drc-scope host the cache ignores the port. It takes B's write for a retry of A's, answers OK, and never runs it."},
	{scheme: DRC, variant: "default", perform: collide(drc.ScopeAddress), executed: 1, linearizable: true,
		why: "By default the port is part of the cache's key, so two clients of one host are never taken for each other."},
}}

func collide(scope drc.Scope) func(*run) {
	return func(r *run) {
		address := r.proxy("", r.serve(r.store(kvserver.Config{Cache: r.cache(drc.Config{Scope: scope})})))
		r.net.banner("two programs on one host both start at XID 1")
		r.appendWithXID1("client A", address)
		r.net.study(appendX.Value)
		r.appendWithXID1("client B", address)
		r.observe(`A and B each appended "x", and the value is %s.`, brief(r.client("client B", address).do(get("k")).Result))
	}
}

// appendWithXID1 makes its call by hand, since the Go client's XIDs start at random.
func (r *run) appendWithXID1(name, address string) {
	var cred xdr.Encoder
	cred.Uint32(0)
	cred.String(name, wire.MaxAuth)
	cred.FixedOpaque(make([]byte, 12)) // uid 0, gid 0 and no other groups
	args, err := xdr.Append(nil, &kvprog.KVPair{Key: kvprog.KVKey(appendX.Key), Value: []byte(appendX.Value)})
	r.check(err)
	call, err := xdr.Append(nil, &wire.Call{XID: 1, Program: kvprog.KV_PROG, Version: kvprog.KV_V1, Procedure: kvprog.KV_APPEND,
		Cred: wire.Auth{Flavor: uint32(oncrpc.AuthSys), Body: cred.Bytes()}, Args: args})
	r.check(err)

	conn, err := net.Dial("udp", address)
	r.check(err)
	r.atEnd(func() { conn.Close() }) // No sooner, or the next client might get its port.
	deadline, _ := r.ctx.Deadline()
	conn.SetDeadline(deadline)
	r.clients++
	op := appendX
	op.Client = r.clients
	op = r.recorder.Begin(op)
	_, err = conn.Write(call)
	r.check(err)
	reply := make([]byte, 1024)
	n, err := conn.Read(reply)
	r.check(err)
	result, _ := request{kind: history.Append}.decodeReply(reply[:n])
	op.Status = result.Status.String()
	op.Result = string(result.Entry.Value)
	op.Revision = result.Entry.Revision
	r.recorder.End(op)
}
