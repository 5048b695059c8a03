package gss

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/internal/realm"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// Both procedures return how many calls have run, the principal, and their arguments.
// Only write is behind a reply cache.
var (
	null  = oncrpc.Proc{Program: 0x20000001, Version: 1}
	read  = oncrpc.Proc{Program: 0x20000001, Version: 1, Procedure: 1}
	write = oncrpc.Proc{Program: 0x20000001, Version: 1, Procedure: 2}

	securities = []Security{Krb5, Krb5i, Krb5p}
	check      = testenv.Check
)

// A rig is a server in a realm.
type rig struct {
	t       testing.TB
	realm   *realm.Realm
	gss     *Server
	rpc     *oncrpc.Server
	address string
	runs    atomic.Uint32

	mu       sync.Mutex
	log      bytes.Buffer
	observed chan oncrpc.Exchange // unless it is nil, gets each exchange
}

// newRig serves with a reply cache, unless handle says otherwise.
func newRig(t testing.TB, in *realm.Realm, config ServerConfig, handle ...func(*rig)) *rig {
	r := &rig{t: t, realm: in}
	config.Keytab = in.Keytab("server")
	config.Logger = slog.New(slog.NewTextHandler(r, nil))
	var err error
	r.gss, err = NewServer(config)
	check(t, err)
	r.rpc = &oncrpc.Server{Observer: r, Logger: config.Logger}
	r.gss.Protect(r.rpc)
	for _, f := range handle {
		f(r)
	}
	if len(handle) == 0 {
		r.rpc.Handle(null.Program, null.Version, drc.New(drc.Config{}).Wrap(r, write.Procedure))
	}
	listener, packets, err := oncrpc.Listen("127.0.0.1:0")
	check(t, err)
	r.address = listener.Addr().String()
	go r.rpc.Serve(listener)
	go r.rpc.ServePacket(packets)
	t.Cleanup(func() { r.rpc.Close() })
	return r
}

func (r *rig) ServeRPC(_ context.Context, call *oncrpc.Call) error {
	if call.Proc != null {
		call.Reply.Uint32(r.runs.Add(1))
		call.Reply.String(call.Principal, xdr.Unbounded)
		call.Reply.FixedOpaque(call.Args.Rest())
	}
	return nil
}

func resultsOf(run uint32, user string, args []byte) []byte {
	var e xdr.Encoder
	e.Uint32(run)
	e.String(user+"@"+realm.Name, xdr.Unbounded)
	e.FixedOpaque(args)
	return e.Bytes()
}

func (r *rig) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(b)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) Closed(oncrpc.Peer) {}

func (r *rig) Observe(e *oncrpc.Exchange) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.observed != nil {
		kept := *e
		kept.Call, kept.Reply, kept.Results = bytes.Clone(e.Call), bytes.Clone(e.Reply), bytes.Clone(e.Results)
		r.observed <- kept
		r.observed = nil
	}
}

// contexts returns the server's.
func (r *rig) contexts() (all []*serverContext) {
	table := r.gss.contexts
	table.mu.Lock()
	defer table.mu.Unlock()
	for _, c := range table.contexts {
		all = append(all, c)
	}
	return all
}

func (r *rig) forgetContexts() {
	for _, c := range r.contexts() {
		r.gss.contexts.remove(c)
	}
}

func (r *rig) client(user string, security Security) *Client {
	c, err := NewClient(ClientConfig{Service: "kv@kv.test", Security: security, Keytab: r.realm.Keytab(user)})
	check(r.t, err)
	return c
}

func (r *rig) dial(c *Client, dialer oncrpc.Dialer, network, address string) *oncrpc.Client {
	dialer.NewAuth = c.NewAuth
	rpc := dialer.NewClient(network, address)
	r.t.Cleanup(func() { rpc.Close() })
	return rpc
}

// newContext makes a context in which the test signs calls by itself.
func (r *rig) newContext(c *Client) *clientContext {
	rpc := (&oncrpc.Dialer{Retransmit: time.Minute}).NewClient("tcp", r.address)
	defer rpc.Close()
	made, err := (&peer{Client: c, service: c.service}).create(r.t.Context(), null, rpc.Do)
	check(r.t, err)
	return made
}

func (r *rig) socket(network string) net.Conn {
	conn, err := net.Dial(network, r.address)
	check(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	return conn
}

// send returns what the server made of a message.
func (r *rig) send(from net.Conn, message []byte) oncrpc.Exchange {
	r.t.Helper()
	observed := make(chan oncrpc.Exchange, 1)
	r.mu.Lock()
	r.observed = observed
	r.mu.Unlock()
	if _, isStream := from.(*net.TCPConn); isStream {
		message = append([]byte{0x80, 0, byte(len(message) >> 8), byte(len(message))}, message...)
	}
	_, err := from.Write(message)
	check(r.t, err)
	select {
	case e := <-observed:
		return e
	case <-time.After(testenv.Patience):
		r.t.Fatal("the server did not see the call")
		panic("unreachable")
	}
}

// A draft is a call before it is signed, for a test to spoil.
type draft struct {
	context *clientContext
	xid     uint32
	proc    oncrpc.Proc
	cred    credential
	args    []byte
}

func draftOf(c *clientContext, security Security, xid, number uint32, proc oncrpc.Proc) draft {
	return draft{c, xid, proc, credential{version, stepData, number, security, c.handle}, []byte("some arguments..")}
}

func (d draft) signed() wire.Call {
	call := wire.Call{
		XID: d.xid, Program: d.proc.Program, Version: d.proc.Version, Procedure: d.proc.Procedure,
		Cred: wire.Auth{Flavor: uint32(Flavor), Body: d.cred.append(nil)}, Args: d.args,
	}
	var header xdr.Encoder
	call.EncodeSigned(&header)
	call.Verf = wire.Auth{Flavor: uint32(Flavor), Body: d.context.session.AppendMIC(nil, header.Bytes())}
	if d.cred.security != Krb5 {
		call.Args = d.cred.security.wrap(d.context.session, nil, d.cred.number, d.args)
	}
	return call
}

func (d draft) bytes() []byte { return encode(d.signed()) }

func encode(call wire.Call) []byte {
	var e xdr.Encoder
	call.EncodeXDR(&e)
	return e.Bytes()
}

// results checks that a reply is signed and wrapped for this very copy.
func (d draft) results(t testing.TB, e oncrpc.Exchange) []byte {
	t.Helper()
	reply, err := wire.ParseReply(e.Reply)
	if err != nil || !reply.OK() {
		t.Fatalf("the call was %s", e.Outcome)
	}
	s := signer{security: d.cred.security, copies: []signed{{d.context, d.cred.number}}}
	plain, err := s.Verify(oncrpc.OpaqueAuth{Flavor: oncrpc.Flavor(reply.Verf.Flavor), Body: reply.Verf.Body}, reply.Results, true)
	check(t, err)
	return plain
}

// creationCall returns a call that asks for a context.
func (r *rig) creationCall(c *Client, xid uint32, now time.Time) wire.Call {
	ticket, err := c.credentials.Ticket(r.t.Context(), c.service, nil)
	check(r.t, err)
	offer, err := ticket.Offer(now)
	check(r.t, err)
	var args xdr.Encoder
	args.Opaque(offer.Token, xdr.Unbounded)
	cred := credential{version: version, step: stepInit}
	return wire.Call{XID: xid, Program: null.Program, Version: null.Version, Cred: wire.Auth{Flavor: uint32(Flavor), Body: cred.append(nil)}, Args: args.Bytes()}
}

func eachSecurity(t *testing.T, test func(t *testing.T, security Security)) {
	for _, security := range securities {
		t.Run(security.String(), func(t *testing.T) { test(t, security) })
	}
}
