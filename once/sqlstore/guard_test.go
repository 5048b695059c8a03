package sqlstore_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/once/sqlstore"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// serve runs a handler behind a guard, and returns a client. To the guard, the client is
// always at one address.
func serve(t *testing.T, store once.Store, h oncrpc.HandlerFunc) *oncrpc.Client {
	server := &oncrpc.Server{Logger: slog.New(slog.DiscardHandler)}
	server.Authenticators = map[oncrpc.Flavor]oncrpc.Authenticator{
		oncrpc.AuthNone: func(ctx context.Context, call *oncrpc.Call, _ *oncrpc.CallAuth, next oncrpc.Handler) error {
			call.Peer.Addr = netip.MustParseAddrPort("192.0.2.1:700")
			return next.ServeRPC(ctx, call)
		},
	}
	guard := once.NewGuard(server, store, once.Config{})
	guard.Handle(guardedProc.Program, guardedProc.Version, h)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go server.Serve(listener)
	client := new(oncrpc.Dialer).NewClient("tcp", listener.Addr().String())
	t.Cleanup(func() {
		client.Close()
		server.Close()
		guard.Close()
	})
	return client
}

func workThatBreaksADeferredConstraint(t *testing.T, d database) {
	db, store := d.open(t)
	exec(t, db, `CREATE TABLE orphans (parent integer REFERENCES counter DEFERRABLE INITIALLY DEFERRED)`)
	client := serve(t, store, func(ctx context.Context, _ *oncrpc.Call) error {
		_, err := sqlstore.Tx(ctx).ExecContext(ctx, `INSERT INTO orphans VALUES (99)`)
		return errors.Join(err, increment(ctx))
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := client.Call(ctx, guardedProc, nil, nil); !errors.Is(err, oncrpc.ErrSystem) {
		t.Errorf("got %v, want SYSTEM_ERR", err)
	}
	wantCount(t, db, 0)
	wantRecords(t, store, once.KindStockCall, 1)
}

// format1 opens tables of version 1. They have the reply 41 to a stock client's call with
// XID 7, and the reply 42 to call 5 of a session.
func format1(t *testing.T, d database) {
	dump, err := os.ReadFile("testdata/format1/" + d.driver + ".sql")
	must(t, err)
	exec(t, d.connect(t), string(dump))
	db, store := d.open(t)
	client := serve(t, store, func(ctx context.Context, _ *oncrpc.Call) error { return increment(ctx) })

	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	stock := oncrpc.Request{Proc: guardedProc}
	must(t, client.With(func(ctx context.Context, r *oncrpc.Request, next oncrpc.SendFunc) error {
		r.XID = 7
		return next(ctx, r)
	}).Do(ctx, &stock))

	args, err := xdr.Append(nil, &envelope.OnceCallArgs{
		Session: [16]byte{15: 1}, Seq: 5, Prog: guardedProc.Program, Vers: guardedProc.Version, Proc: guardedProc.Procedure,
	})
	must(t, err)
	envelope.Seal(args)
	inSession := oncrpc.Request{Proc: envelope.Proc(envelope.ONCE_CALL), Args: args}
	must(t, client.Do(ctx, &inSession))
	answer, err := envelope.DecodeOutcome(inSession.Results)
	must(t, err)

	if string(stock.Results) != "\x00\x00\x00\x29" || string(answer.Results) != "\x00\x00\x00\x2a" {
		t.Errorf("the copies get %x and %+v", stock.Results, answer)
	}
	wantCount(t, db, 0)
	wantRecords(t, store, once.KindSession, 1)
}
