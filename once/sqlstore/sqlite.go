package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/hapax-rpc/hapax/once"
)

// sqliteLock changes nothing, but takes the database's write lock as any write does.
// It must be a transaction's first statement: one that has read gets SQLITE_BUSY at once,
// whatever the busy timeout. CREATE TABLE IF NOT EXISTS is a read when the table exists.
const sqliteLock = `DELETE FROM once_version WHERE false`

const sqliteSweep = `DELETE FROM once_records WHERE kind = $1 AND id IN (
	SELECT id FROM once_records WHERE kind = $1 AND used < $2 ORDER BY used LIMIT $3)`

var sqliteSchema = schema{
	before: `CREATE TABLE IF NOT EXISTS once_version (version integer PRIMARY KEY)`,
	lock:   sqliteLock,
	migrations: [][]string{{
		`CREATE TABLE once_records (
			kind integer NOT NULL,
			id   blob    NOT NULL,
			used integer NOT NULL, -- microseconds since 1970
			data blob    NOT NULL,
			PRIMARY KEY (kind, id)
		) WITHOUT ROWID`,
		`CREATE INDEX once_records_by_age ON once_records (kind, used)`,
		`CREATE TABLE once_usage (kind integer PRIMARY KEY, records integer NOT NULL, bytes integer NOT NULL)`,
		`CREATE TRIGGER once_count_insert AFTER INSERT ON once_records BEGIN
			INSERT INTO once_usage VALUES (new.kind, 1, length(new.data))
			ON CONFLICT (kind) DO UPDATE SET records = records + 1, bytes = bytes + excluded.bytes;
		END`,
		`CREATE TRIGGER once_count_update AFTER UPDATE ON once_records WHEN length(new.data) <> length(old.data) BEGIN
			UPDATE once_usage SET bytes = bytes + length(new.data) - length(old.data) WHERE kind = new.kind;
		END`,
		`CREATE TRIGGER once_count_delete AFTER DELETE ON once_records BEGIN
			UPDATE once_usage SET records = records - 1, bytes = bytes - length(old.data) WHERE kind = old.kind;
		END`,
	}},
}

type sqlite struct {
	db *sql.DB

	// writer is full while a transaction runs. SQLite has one writer at a time, and a queue
	// is quicker and fairer than its own retrying.
	writer chan struct{}

	lock, read, savepoint, undo, release *sql.Stmt
	insert, replace, replaceData, remove *sql.Stmt
}

// NewSQLite returns a store in a SQLite database, and makes or upgrades its tables.
// Open the database with a busy timeout, and for speed with journal_mode WAL.
func NewSQLite(ctx context.Context, db *sql.DB) (*Store, error) {
	if err := sqliteSchema.setUp(ctx, db); err != nil {
		return nil, err
	}
	s := &sqlite{db: db, writer: make(chan struct{}, 1)}
	// SQLite numbers parameters as they first appear, whatever their names.
	for stmt, query := range map[**sql.Stmt]string{
		&s.lock:        sqliteLock,
		&s.read:        readQuery,
		&s.savepoint:   `SAVEPOINT once`,
		&s.undo:        `ROLLBACK TO SAVEPOINT once`,
		&s.release:     `RELEASE SAVEPOINT once`,
		&s.insert:      `INSERT INTO once_records (data, used, kind, id) VALUES ($1, $2, $3, $4)`,
		&s.replace:     `UPDATE once_records SET data = $1, used = $2 WHERE kind = $3 AND id = $4`,
		&s.replaceData: `UPDATE once_records SET data = $1 WHERE kind = $2 AND id = $3`,
		&s.remove:      `DELETE FROM once_records WHERE kind = $1 AND id = $2`,
	} {
		prepared, err := db.PrepareContext(ctx, query)
		if err != nil {
			return nil, fmt.Errorf("sqlstore: %w", err)
		}
		*stmt = prepared
	}
	return &Store{s}, nil
}

func (s *sqlite) update(ctx context.Context, id once.ID, run step) error {
	if err := s.awaitTurn(ctx); err != nil {
		return err
	}
	defer s.endTurn()
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()

	// With a context that can end, the driver starts a goroutine for each statement.
	endless := context.WithoutCancel(ctx)
	execute := func(stmt *sql.Stmt, args ...any) error {
		_, err := tx.StmtContext(endless, stmt).ExecContext(endless, args...)
		return err
	}
	kind, key := int64(id.Kind), id.Key[:]

	if err := execute(s.lock); err != nil {
		return err
	}
	last, err := scanRecord(tx.StmtContext(endless, s.read).QueryRowContext(endless, kind, key))
	if err != nil {
		return err
	}
	if err := execute(s.savepoint); err != nil {
		return err
	}
	transaction := &Transaction{tx: tx}
	change, err := transaction.lend(ctx, run, last)
	if err != nil {
		return err
	}

	// After some errors SQLite rolls back by itself, and would commit the record alone.
	// Both of these statements then fail.
	ending := s.release
	if change.Undo {
		ending = s.undo
	}
	if err := execute(ending); err != nil {
		return err
	}
	switch next := change.Record; {
	case next == nil:
		err = execute(s.remove, kind, key)
	case last == nil:
		err = execute(s.insert, next.Data, next.Used.UnixMicro(), kind, key)
	case next.Used.Equal(last.Used):
		err = execute(s.replaceData, next.Data, kind, key) // which leaves the index alone
	default:
		err = execute(s.replace, next.Data, next.Used.UnixMicro(), kind, key)
	}
	if err != nil {
		return err
	}
	return tx.Commit()
}

func (s *sqlite) sweepSome(ctx context.Context, kind once.Kind, before time.Time) (sql.Result, error) {
	if err := s.awaitTurn(ctx); err != nil {
		return nil, err
	}
	defer s.endTurn()
	return s.db.ExecContext(ctx, sqliteSweep, int64(kind), before.UnixMicro(), sweepBatch)
}

func (s *sqlite) usage(ctx context.Context, kind once.Kind) (once.Usage, error) {
	return readUsage(ctx, s.db, kind)
}

func (s *sqlite) awaitTurn(ctx context.Context) error {
	select {
	case s.writer <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *sqlite) endTurn() { <-s.writer }
