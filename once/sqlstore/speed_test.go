package sqlstore_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/pgtest"
	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/once/sqlstore"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// BenchmarkOneRow compares calls over TCP that each update one row in a synced transaction:
// with no guard, from a stock client, and in a session. The three take turns.
func BenchmarkOneRow(b *testing.B) {
	for _, callers := range []int{1, 16} {
		b.Run(fmt.Sprint("SQLite/callers=", callers), func(b *testing.B) { compare(b, newSQLite(b), callers) })
		b.Run(fmt.Sprint("PostgreSQL/callers=", callers), func(b *testing.B) { compare(b, newPostgres(b, pgtest.Start(b)), callers) })
	}
}

const (
	updateRow    = `UPDATE counter SET n = n + 1 WHERE id = $1 RETURNING n`
	callsPerTurn = 320
)

var (
	plainProc   = oncrpc.Proc{Program: 0x20000001, Version: 1, Procedure: 1}
	guardedProc = oncrpc.Proc{Program: 0x20000002, Version: 1, Procedure: 1}
)

func compare(b *testing.B, d database, callers int) {
	db, store := d.open(b)
	for row := range callers {
		exec(b, db, `INSERT INTO counter VALUES ($1, 0)`, row+1)
	}

	var server oncrpc.Server
	var writer sync.Mutex // spares the plain calls SQLite's slow way of waiting, as the store does
	server.Handle(plainProc.Program, 1, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		if d.driver == "sqlite" {
			writer.Lock()
			defer writer.Unlock()
		}
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		var n int64
		if err := tx.QueryRowContext(ctx, updateRow, call.Args.Int32()).Scan(&n); err != nil {
			return err
		}
		call.Reply.Int64(n)
		return tx.Commit()
	}))
	guard := once.NewGuard(&server, store, once.Config{})
	defer guard.Close()
	guard.Handle(guardedProc.Program, 1, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		var n int64
		err := sqlstore.Tx(ctx).QueryRowContext(ctx, updateRow, call.Args.Int32()).Scan(&n)
		call.Reply.Int64(n)
		return err
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	go server.Serve(listener)
	defer server.Close()
	client, err := oncrpc.Dial(b.Context(), "tcp", listener.Addr().String())
	must(b, err)
	defer client.Close()
	inSession := client.With(new(once.Sessions).Intercept)

	turn := func(client *oncrpc.Client, proc oncrpc.Proc) float64 {
		began := time.Now()
		var group sync.WaitGroup
		for row := range callers {
			group.Go(func() {
				for range callsPerTurn / callers {
					if err := client.Call(b.Context(), proc, func(e *xdr.Encoder) { e.Int32(int32(row + 1)) }, nil); err != nil {
						b.Error(err)
					}
				}
			})
		}
		group.Wait()
		return time.Since(began).Seconds()
	}
	turn(inSession, guardedProc) // opens the sessions and the connections

	var plain, stock, session float64
	for b.Loop() {
		plain += turn(client, plainProc)
		stock += turn(client, guardedProc)
		session += turn(inSession, guardedProc)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(b.N*callsPerTurn)/plain, "plain-calls/s")
	b.ReportMetric(plain/stock, "stock/plain")
	b.ReportMetric(plain/session, "session/plain")
}
