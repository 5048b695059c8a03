// Package sqlstore is a [once.Store] in a program's own SQLite or PostgreSQL database.
// It links no driver: the program imports one, and opens the database.
//
// The store makes its own tables, whose names begin with "once_". A handler does its
// work in [Tx], so that the work and the reply are committed together.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/hapax-rpc/hapax/once"
)

// sweepBatch is how many records one statement removes. Calls go on between batches.
const sweepBatch = 1000

// A Store keeps records in a database. It needs no closing besides that of the database.
type Store struct {
	db      *sql.DB
	dialect *dialect
	writer  chan struct{} // full while a transaction runs; nil if many may

	lock, read, savepoint, undo, keep  *sql.Stmt // those that the dialect lacks are nil
	insert, update, updateData, remove *sql.Stmt
	sweep, compact, usage              *sql.Stmt
}

// A dialect is what differs between databases.
type dialect struct {
	// embedded says that the database is in this process, and has one writer at a time. The
	// store then queues its transactions, which is quicker and fairer than the database's retrying.
	embedded bool

	// lockSchema keeps other servers from making the tables at the same time.
	lockSchema string
	// migrations has, at index n, the statements that lead from version n to n+1.
	migrations [][]string

	// lock, unless it is empty, begins an update, and waits for all others.
	lock string
	// read returns used and data, or no row, for kind $1 and id $2. If lock is empty, it
	// first waits for other updates of that ID.
	read string
	// keep, unless it is empty, runs before a handler's work is committed, and fails if
	// the database has already rolled the transaction back.
	keep string

	// sweep removes up to $3 records of kind $1 that were last used before $2.
	sweep string
	// compact, unless it is empty, merges the rows of once_usage.
	compact string
}

func open(ctx context.Context, db *sql.DB, d *dialect) (*Store, error) {
	s := &Store{db: db, dialect: d}
	if d.embedded {
		s.writer = make(chan struct{}, 1)
	}
	if err := s.migrate(ctx); err != nil {
		return nil, fmt.Errorf("sqlstore: cannot set up the tables: %w", err)
	}
	// SQLite numbers parameters as they first appear, whatever their names.
	for stmt, query := range map[**sql.Stmt]string{
		&s.lock:       d.lock,
		&s.read:       d.read,
		&s.savepoint:  `SAVEPOINT once`,
		&s.undo:       `ROLLBACK TO SAVEPOINT once`,
		&s.keep:       d.keep,
		&s.insert:     `INSERT INTO once_records (data, used, kind, id) VALUES ($1, $2, $3, $4)`,
		&s.update:     `UPDATE once_records SET data = $1, used = $2 WHERE kind = $3 AND id = $4`,
		&s.updateData: `UPDATE once_records SET data = $1 WHERE kind = $2 AND id = $3`,
		&s.remove:     `DELETE FROM once_records WHERE kind = $1 AND id = $2`,
		&s.sweep:      d.sweep,
		&s.compact:    d.compact,
		&s.usage: `SELECT CAST(coalesce(sum(records), 0) AS bigint), CAST(coalesce(sum(bytes), 0) AS bigint)
			FROM once_usage WHERE kind = $1`,
	} {
		if query == "" {
			continue
		}
		prepared, err := db.PrepareContext(ctx, query)
		if err != nil {
			return nil, fmt.Errorf("sqlstore: %w", err)
		}
		*stmt = prepared
	}
	return s, nil
}

// migrate brings the tables to the version that this release uses.
func (s *Store) migrate(ctx context.Context) error {
	migrations := s.dialect.migrations
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, s.dialect.lockSchema); err != nil {
		return err
	}
	var version int
	if err := tx.QueryRowContext(ctx, `SELECT coalesce(max(version), 0) FROM once_version`).Scan(&version); err != nil {
		return err
	}
	if version < 0 || version > len(migrations) {
		return fmt.Errorf("they have version %d, and this release knows only %d: use a later release", version, len(migrations))
	}
	for ; version < len(migrations); version++ {
		for _, statement := range migrations[version] {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		if _, err := tx.ExecContext(ctx, `INSERT INTO once_version VALUES ($1)`, version+1); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// Update implements [once.Store].
func (s *Store) Update(ctx context.Context, id once.ID, run func(context.Context, *once.Record) (once.Change, error)) error {
	if err := s.awaitTurn(ctx); err != nil {
		return err
	}
	defer s.endTurn()
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()

	work := &Transaction{tx: tx}
	handlerCtx := context.WithValue(ctx, txKey{}, work)
	if s.dialect.embedded {
		ctx = context.WithoutCancel(ctx) // or the driver starts a goroutine for each statement
	}

	if err := execute(ctx, tx, s.lock); err != nil {
		return err
	}
	last, err := s.readRecord(ctx, tx, id)
	if err != nil {
		return err
	}
	// The savepoint follows the lock, so that a rollback to it keeps the lock.
	if err := execute(ctx, tx, s.savepoint); err != nil {
		return err
	}
	change, err := run(handlerCtx, last)
	work.closeRows()
	if err != nil {
		return err
	}

	ending := s.keep
	if change.Undo {
		ending = s.undo
	}
	if err := execute(ctx, tx, ending); err != nil {
		return err
	}
	if err := s.writeRecord(ctx, tx, id, last, change.Record); err != nil {
		return err
	}
	return tx.Commit()
}

// execute runs a statement that takes no arguments, unless it is nil.
func execute(ctx context.Context, tx *sql.Tx, stmt *sql.Stmt) error {
	if stmt == nil {
		return nil
	}
	_, err := tx.StmtContext(ctx, stmt).ExecContext(ctx)
	return err
}

func (s *Store) readRecord(ctx context.Context, tx *sql.Tx, id once.ID) (*once.Record, error) {
	var used int64
	var data []byte
	err := tx.StmtContext(ctx, s.read).QueryRowContext(ctx, int64(id.Kind), id.Key[:]).Scan(&used, &data)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &once.Record{Used: time.UnixMicro(used), Data: data}, nil
}

// writeRecord puts next in the place of last. It uses no upsert: where the isolation level
// has let the transaction read an outdated record, the write must fail.
func (s *Store) writeRecord(ctx context.Context, tx *sql.Tx, id once.ID, last, next *once.Record) error {
	write := func(stmt *sql.Stmt, values ...any) (rows int64, err error) {
		result, err := tx.StmtContext(ctx, stmt).ExecContext(ctx, append(values, int64(id.Kind), id.Key[:])...)
		if err != nil {
			return 0, err
		}
		return result.RowsAffected()
	}

	var rows int64
	var err error
	switch {
	case next == nil:
		_, err = write(s.remove)
		return err
	case last == nil:
	case next.Used.Equal(last.Used):
		rows, err = write(s.updateData, next.Data) // which leaves the index alone
	default:
		rows, err = write(s.update, next.Data, next.Used.UnixMicro())
	}
	if err == nil && rows == 0 { // the record is new, or was swept while the handler ran
		_, err = write(s.insert, next.Data, next.Used.UnixMicro())
	}
	return err
}

// Sweep implements [once.Store].
func (s *Store) Sweep(ctx context.Context, kind once.Kind, before time.Time) error {
	for {
		removed, err := s.sweepSome(ctx, kind, before)
		if err != nil || removed < sweepBatch {
			return err
		}
	}
}

func (s *Store) sweepSome(ctx context.Context, kind once.Kind, before time.Time) (removed int64, err error) {
	if err := s.awaitTurn(ctx); err != nil {
		return 0, err
	}
	defer s.endTurn()
	result, err := s.sweep.ExecContext(ctx, int64(kind), before.UnixMicro(), sweepBatch)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Usage implements [once.Store]. Triggers keep the figures, so they stay right when
// records are deleted by hand.
func (s *Store) Usage(ctx context.Context, kind once.Kind) (once.Usage, error) {
	if s.compact != nil {
		if _, err := s.compact.ExecContext(ctx, int64(kind)); err != nil {
			return once.Usage{}, err
		}
	}
	var usage once.Usage
	err := s.usage.QueryRowContext(ctx, int64(kind)).Scan(&usage.Records, &usage.Bytes)
	return usage, err
}

func (s *Store) awaitTurn(ctx context.Context) error {
	if s.writer == nil {
		return nil
	}
	select {
	case s.writer <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Store) endTurn() {
	if s.writer != nil {
		<-s.writer
	}
}
