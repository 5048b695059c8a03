package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"slices"
	"sync"

	"github.com/hapax-rpc/hapax/once"
)

type txKey struct{}

// Tx returns the transaction in which a guarded procedure must do its work. It panics if
// ctx is not that of a guarded procedure.
func Tx(ctx context.Context) *Transaction {
	tx, ok := ctx.Value(txKey{}).(*Transaction)
	if !ok {
		panic("sqlstore: Tx outside a transaction: list the procedure in Guard.Handle")
	}
	return tx
}

// A Transaction is like a [sql.Tx], but only the store can end it. A handler that committed
// by itself would commit its work without its reply. To roll back, it returns an error.
//
// On PostgreSQL, the rows of one query must be closed or scanned before the next statement.
// Once the handler has returned, its rows and statements are closed, and all methods fail.
type Transaction struct {
	tx     *sql.Tx
	serial bool // no statement may start while rows are open

	mu       sync.Mutex // held through each statement
	ended    bool
	closers  []func() error
	lastRows *sql.Rows
}

var errRowsOpen = errors.New("sqlstore: close the rows of the last query before the next statement")

// lend calls run with a context that leads to t, and then ends t.
func (t *Transaction) lend(ctx context.Context, run step, last *once.Record) (once.Change, error) {
	defer t.end()
	return run(context.WithValue(ctx, txKey{}, t), last)
}

// ExecContext is like [sql.Tx.ExecContext].
func (t *Transaction) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.admit(); err != nil {
		return nil, err
	}
	return t.tx.ExecContext(ctx, query, args...)
}

// QueryContext is like [sql.Tx.QueryContext].
func (t *Transaction) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.admit(); err != nil {
		return nil, err
	}
	rows, err := t.tx.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	t.lastRows = rows
	t.closers = append(t.closers, rows.Close)
	return rows, nil
}

// QueryRowContext is like [sql.Tx.QueryRowContext].
func (t *Transaction) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.admit(); err != nil {
		return failedRow(err)
	}
	row := t.tx.QueryRowContext(ctx, query, args...)
	t.closers = append(t.closers, func() error { return row.Scan() })
	return row
}

// PrepareContext is like [sql.Tx.PrepareContext].
func (t *Transaction) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.admit(); err != nil {
		return nil, err
	}
	return t.tx.PrepareContext(ctx, query)
}

// admit returns the reason, if any, for which no statement may start. A driver's own
// word for open rows is "bad connection".
func (t *Transaction) admit() error {
	if t.ended {
		return sql.ErrTxDone
	}
	if t.serial && t.lastRows != nil {
		if _, err := t.lastRows.Columns(); err == nil {
			return errRowsOpen
		}
	}
	return nil
}

// end closes what a handler left open, as when it panicked. The connection could not
// otherwise store the reply.
func (t *Transaction) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	for _, close := range slices.Backward(t.closers) {
		close()
	}
}

// failedRow returns a Row that holds err, which only a database can make.
func failedRow(err error) *sql.Row {
	db := sql.OpenDB(unreachable{err})
	defer db.Close()
	return db.QueryRow("")
}

type unreachable struct{ err error }

func (u unreachable) Connect(context.Context) (driver.Conn, error) { return nil, u.err }
func (unreachable) Driver() driver.Driver                          { return nil }
