package sqlstore_test

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/once/sqlstore"
)

// Above READ COMMITTED, an update that waited for its lock reads the record as it was before.
func oldSnapshotCommitsNothing(t *testing.T, d database) {
	d.source += "&default_transaction_isolation=serializable"
	db, store := d.open(t)
	for round := range uint64(2) { // the record is new, and then it exists
		second := make(chan error, 1)
		must(t, store.Update(t.Context(), once.ID{}, func(ctx context.Context, _ *once.Record) (once.Change, error) {
			go func() {
				second <- store.Update(t.Context(), once.ID{}, func(_ context.Context, last *once.Record) (once.Change, error) {
					if last != nil && binary.BigEndian.Uint64(last.Data) == round {
						return once.Change{}, errors.New("it is a copy")
					}
					return once.Change{Record: someRecord(round)}, nil
				})
			}()
			for waiting := 0; waiting == 0; time.Sleep(time.Millisecond) {
				must(t, db.QueryRow(`SELECT count(*) FROM pg_locks WHERE NOT granted`).Scan(&waiting))
			}
			return once.Change{Record: someRecord(round)}, increment(ctx)
		}))
		if err := <-second; err == nil {
			t.Error("a copy was committed too")
		}
	}
	wantCount(t, db, 2)
}

// A queryCounter is a tracer of pgx.
type queryCounter struct{ queries int }

func (c *queryCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.queries++
	return ctx
}

func (*queryCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func roundTrips(t *testing.T, d database) {
	config, err := pgx.ParseConfig(d.source)
	must(t, err)
	var counter queryCounter
	config.Tracer = &counter
	db := sql.OpenDB(stdlib.GetConnector(*config))
	defer db.Close()
	store, err := sqlstore.NewPostgreSQL(t.Context(), db)
	must(t, err)

	session := once.ID{Kind: once.KindSession}
	long := &once.Record{Used: time.Unix(1, 0), Data: make([]byte, 1025)}
	for _, update := range []struct {
		name string
		id   once.ID
		next *once.Record
		want int
	}{
		{"a new session", session, someRecord(1), 2},
		{"a stock call", once.ID{Kind: once.KindStockCall}, someRecord(1), 2},
		{"a call in the session", session, long, 2},
		{"the call after a reply too long to remember", session, nil, 3},
	} {
		counter.queries = 0
		put(t, store, update.id, update.next)
		if counter.queries != update.want {
			t.Errorf("%s takes %d round trips, want %d", update.name, counter.queries, update.want)
		}
	}
}

// A handler overlooks an error, after which PostgreSQL takes COMMIT for ROLLBACK.
func abortedWorkGetsNoRecord(t *testing.T, d database) {
	db, store := d.open(t)
	err := store.Update(t.Context(), once.ID{}, func(ctx context.Context, _ *once.Record) (once.Change, error) {
		must(t, increment(ctx))
		sqlstore.Tx(ctx).ExecContext(ctx, `SELECT nonsense`)
		return once.Change{Record: someRecord(1)}, nil
	})
	if err == nil {
		t.Error("Update reports a commit")
	}
	wantCount(t, db, 0)
	wantRecords(t, store, 0, 0)
}

func anyBytesUnderOldStringRules(t *testing.T, d database) {
	d.source += "&standard_conforming_strings=off"
	_, store := d.open(t)
	id := once.ID{Key: [16]byte{'\'', '\\', 0xff}}
	record := &once.Record{Used: time.Unix(-1, 0), Data: []byte("\x00'; --\\\xff")}
	put(t, store, id, record)
	wantRecord(t, put(t, store, id, nil), record)
}

func statementBesideOpenRows(t *testing.T, d database) {
	db, store := d.open(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	must(t, store.Update(ctx, once.ID{}, func(ctx context.Context, _ *once.Record) (once.Change, error) {
		rows, err := sqlstore.Tx(ctx).QueryContext(ctx, twoRows)
		must(t, err)
		if err := increment(ctx); err == nil || !strings.Contains(err.Error(), "close the rows") {
			t.Errorf("a statement beside open rows gets %v", err)
		}
		for rows.Next() {
		}
		return once.Change{Record: someRecord(1)}, increment(ctx)
	}))
	wantCount(t, db, 1)

	store.Update(ctx, once.ID{}, func(ctx context.Context, _ *once.Record) (once.Change, error) {
		sqlstore.Tx(ctx).QueryRowContext(ctx, twoRows)
		increment(ctx)
		return once.Change{}, errStop
	})
	if ctx.Err() != nil {
		t.Error("a statement waited for a row that was never scanned")
	}
}

// The store sees neither a prepared statement's runs nor its rows.
func preparedStatementBesideOpenRows(t *testing.T, d database) {
	db, store := d.open(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	// pgx cannot use the connection again, so the update may fail.
	store.Update(ctx, once.ID{}, func(ctx context.Context, _ *once.Record) (once.Change, error) {
		must(t, increment(ctx))
		stmt, err := sqlstore.Tx(ctx).PrepareContext(ctx, twoRows)
		must(t, err)
		_, err = stmt.QueryContext(ctx)
		must(t, err)
		_, again := stmt.ExecContext(ctx)
		if other := increment(ctx); again == nil || other == nil || ctx.Err() != nil {
			t.Errorf("statements beside open rows get %v and %v, and the context %v", again, other, ctx.Err())
		}
		return once.Change{Record: someRecord(1), Undo: true}, nil
	})
	put(t, store, once.ID{}, someRecord(2))
	wantCount(t, db, 0)
}

// A handler may use the types that only its driver knows.
func argumentsReachTheDriver(t *testing.T, d database) {
	_, store := d.open(t)
	var length int
	must(t, store.Update(t.Context(), once.ID{}, func(ctx context.Context, _ *once.Record) (once.Change, error) {
		return once.Change{}, sqlstore.Tx(ctx).QueryRowContext(ctx, `SELECT cardinality($1::int[])`, []int{7, 8}).Scan(&length)
	}))
	if length != 2 {
		t.Errorf("the array has %d elements, want 2", length)
	}
}

// The record is old when the sweep begins, and its renewal is not yet committed.
func sweepPassesARecordThatIsBeingRenewed(t *testing.T, d database) {
	db, store := d.open(t)
	put(t, store, once.ID{}, someRecord(1))
	renewal, err := db.Begin()
	must(t, err)
	defer renewal.Rollback()
	_, err = renewal.Exec(`UPDATE once_records SET used = $1`, time.Unix(9, 0).UnixMicro())
	must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	must(t, store.Sweep(ctx, 0, time.Unix(5, 0)))
	must(t, renewal.Commit())
	wantRecords(t, store, 0, 1)
}
