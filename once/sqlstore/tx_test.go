package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/once/sqlstore"
)

const twoRows = `SELECT 1 UNION SELECT 2`

// A handler fails with a statement, and leaves rows open as one that panics would.
func undoAfterAFailedStatement(t *testing.T, d database) {
	db, store := d.open(t)
	for i, query := range []string{`SELECT nonsense`, twoRows} {
		must(t, store.Update(t.Context(), once.ID{Key: [16]byte{byte(i)}}, func(ctx context.Context, _ *once.Record) (once.Change, error) {
			must(t, increment(ctx))
			sqlstore.Tx(ctx).QueryContext(ctx, query)
			return once.Change{Record: someRecord(1), Undo: true}, nil
		}))
	}
	wantCount(t, db, 0)
	wantRecords(t, store, 0, 2)
}

// A handler overlooks an error with which SQLite ended the transaction.
func workThatSQLiteRolledBack(t *testing.T) {
	db, store := newSQLite(t).open(t)
	err := store.Update(t.Context(), once.ID{}, func(ctx context.Context, _ *once.Record) (once.Change, error) {
		must(t, increment(ctx))
		sqlstore.Tx(ctx).ExecContext(ctx, `INSERT OR ROLLBACK INTO counter VALUES (0, 0)`)
		return once.Change{Record: someRecord(1)}, nil
	})
	if err == nil {
		t.Error("Update reports a commit")
	}
	wantCount(t, db, 0)
	wantRecords(t, store, 0, 0)
}

func handlerLeavesThingsOpen(t *testing.T, d database) {
	db, store := d.open(t)
	var stmt *sql.Stmt
	must(t, store.Update(t.Context(), once.ID{}, func(ctx context.Context, _ *once.Record) (change once.Change, err error) {
		must(t, increment(ctx))
		stmt, err = sqlstore.Tx(ctx).PrepareContext(ctx, `UPDATE counter SET n = n + 1`)
		sqlstore.Tx(ctx).QueryRowContext(ctx, twoRows)
		return once.Change{Record: someRecord(1)}, err
	}))
	if _, err := stmt.Exec(); err == nil {
		t.Error("a statement outlives its transaction")
	}
	wantCount(t, db, 1)

	// The store never sees these rows.
	must(t, store.Update(t.Context(), once.ID{}, func(ctx context.Context, _ *once.Record) (once.Change, error) {
		stmt, err := sqlstore.Tx(ctx).PrepareContext(ctx, twoRows)
		must(t, err)
		_, err = stmt.QueryContext(ctx)
		return once.Change{Record: someRecord(2)}, err
	}))
	wantRecord(t, put(t, store, once.ID{}, nil), someRecord(2))
}

// A goroutine that a handler has left behind must not work outside the transaction.
func transactionEndsWithItsHandler(t *testing.T, d database) {
	_, store := d.open(t)
	var tx *sqlstore.Transaction
	must(t, store.Update(t.Context(), once.ID{}, func(ctx context.Context, _ *once.Record) (once.Change, error) {
		tx = sqlstore.Tx(ctx)
		return once.Change{Record: someRecord(1)}, nil
	}))
	_, execErr := tx.ExecContext(t.Context(), twoRows)
	_, queryErr := tx.QueryContext(t.Context(), twoRows)
	_, prepareErr := tx.PrepareContext(t.Context(), twoRows)
	rowErr := tx.QueryRowContext(t.Context(), twoRows).Scan(new(int))
	for _, err := range []error{execErr, queryErr, prepareErr, rowErr} {
		if !errors.Is(err, sql.ErrTxDone) {
			t.Errorf("got %v, want ErrTxDone", err)
		}
	}
}

// Neither work nor a lock may stay behind on a connection, where the program would commit it.
func failedUpdateFreesItsConnection(t *testing.T, d database) {
	db, store := d.open(t)
	db.SetMaxOpenConns(1)
	_, twin := d.open(t)
	for _, cancelled := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		err := store.Update(ctx, once.ID{}, func(ctx context.Context, _ *once.Record) (once.Change, error) {
			must(t, increment(ctx))
			if cancelled {
				cancel()
			}
			return once.Change{}, errStop
		})
		if !errors.Is(err, errStop) {
			t.Errorf("got %v, want the handler's error", err)
		}
		put(t, twin, once.ID{}, someRecord(1))
		wantCount(t, db, 0)
	}
}

// Each server must see the other's change, however little it is.
func serversTakeTurnsWithASession(t *testing.T, d database) {
	_, store := d.open(t)
	_, twin := d.open(t)
	id := once.ID{Kind: once.KindSession}
	later := someRecord(1)
	later.Used = later.Used.Add(time.Microsecond)
	for _, theirs := range []*once.Record{someRecord(2), later, nil} {
		put(t, store, id, someRecord(1))
		put(t, twin, id, theirs)
		wantRecord(t, put(t, store, id, nil), theirs)
	}
}

var errStop = errors.New("commit nothing")

// put stores next, and returns the record that it replaced.
func put(t *testing.T, store once.Store, id once.ID, next *once.Record) (replaced *once.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	must(t, store.Update(ctx, id, func(_ context.Context, last *once.Record) (once.Change, error) {
		replaced = last
		return once.Change{Record: next}, nil
	}))
	return replaced
}

func wantRecord(t *testing.T, got, want *once.Record) {
	t.Helper()
	if (got == nil) != (want == nil) || got != nil && (!got.Used.Equal(want.Used) || string(got.Data) != string(want.Data)) {
		t.Errorf("the record is %v, want %v", got, want)
	}
}
