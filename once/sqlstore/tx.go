package sqlstore

import (
	"context"
	"database/sql"
	"sync"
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

// A Transaction is a [sql.Tx] that only the store can end. A handler that committed by
// itself would commit its work without its reply. To roll back, it returns an error.
type Transaction struct {
	tx *sql.Tx

	mu   sync.Mutex
	rows []*sql.Rows
}

// ExecContext is [sql.Tx.ExecContext].
func (t *Transaction) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return t.tx.ExecContext(ctx, query, args...)
}

// QueryContext is [sql.Tx.QueryContext].
func (t *Transaction) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	rows, err := t.tx.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows = append(t.rows, rows)
	return rows, nil
}

// QueryRowContext is [sql.Tx.QueryRowContext].
func (t *Transaction) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return t.tx.QueryRowContext(ctx, query, args...)
}

// PrepareContext is [sql.Tx.PrepareContext].
func (t *Transaction) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return t.tx.PrepareContext(ctx, query)
}

// StmtContext is [sql.Tx.StmtContext].
func (t *Transaction) StmtContext(ctx context.Context, stmt *sql.Stmt) *sql.Stmt {
	return t.tx.StmtContext(ctx, stmt)
}

// closeRows closes what a handler left open, as when it panicked. The connection could
// not otherwise store the answer.
func (t *Transaction) closeRows() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, rows := range t.rows {
		rows.Close()
	}
}
