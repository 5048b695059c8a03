package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// asTx gives use a sql.Tx for the transaction that is open on conn. That Tx sends neither
// BEGIN nor an end.
//
// A handler cannot have conn itself. A driver refuses a statement while rows are open.
// A sql.Conn then closes itself, for which it waits until the rows are closed: the
// handler would wait for itself. A sql.Tx returns the driver's error.
func asTx(conn *sql.Conn, use func(*sql.Tx)) error {
	return conn.Raw(func(driverConn any) error {
		db := sql.OpenDB(borrowed{driverConn.(driver.Conn)})
		defer db.Close()
		// A context could end the Tx on another goroutine, after Raw has returned.
		tx, err := db.Begin()
		if err != nil {
			return err
		}
		defer tx.Rollback() // which closes its rows and statements
		use(tx)
		return nil
	})
}

// borrowed is a driver's connection that can run statements and do nothing else.
// It is its own driver.Connector and driver.Tx.
type borrowed struct{ driver.Conn }

func (b borrowed) Connect(context.Context) (driver.Conn, error) { return b, nil }
func (b borrowed) Begin() (driver.Tx, error)                    { return b, nil }
func (borrowed) Driver() driver.Driver                          { return nil }
func (borrowed) Commit() error                                  { return nil }
func (borrowed) Rollback() error                                { return nil }
func (borrowed) Close() error                                   { return nil }

func (b borrowed) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if conn, ok := b.Conn.(driver.ExecerContext); ok {
		return conn.ExecContext(ctx, query, args)
	}
	return nil, driver.ErrSkip
}

func (b borrowed) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if conn, ok := b.Conn.(driver.QueryerContext); ok {
		return conn.QueryContext(ctx, query, args)
	}
	return nil, driver.ErrSkip
}

func (b borrowed) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if conn, ok := b.Conn.(driver.ConnPrepareContext); ok {
		return conn.PrepareContext(ctx, query)
	}
	return b.Prepare(query)
}

func (b borrowed) CheckNamedValue(value *driver.NamedValue) error {
	if conn, ok := b.Conn.(driver.NamedValueChecker); ok {
		return conn.CheckNamedValue(value)
	}
	return driver.ErrSkip
}
