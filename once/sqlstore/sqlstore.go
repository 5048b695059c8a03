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

// The queries that both databases understand.
const (
	readQuery  = `SELECT used, data FROM once_records WHERE kind = $1 AND id = $2`
	usageQuery = `SELECT CAST(coalesce(sum(records), 0) AS bigint), CAST(coalesce(sum(bytes), 0) AS bigint)
		FROM once_usage WHERE kind = $1`
)

// A Store keeps records in a database. It needs no closing besides that of the database.
type Store struct{ database database }

// A database is what differs between SQLite and PostgreSQL.
type database interface {
	update(ctx context.Context, id once.ID, run step) error
	// sweepSome removes up to sweepBatch records.
	sweepSome(ctx context.Context, kind once.Kind, before time.Time) (sql.Result, error)
	usage(ctx context.Context, kind once.Kind) (once.Usage, error)
}

type step = func(context.Context, *once.Record) (once.Change, error)

// Update implements [once.Store].
func (s *Store) Update(ctx context.Context, id once.ID, run func(context.Context, *once.Record) (once.Change, error)) error {
	return s.database.update(ctx, id, run)
}

// Sweep implements [once.Store].
func (s *Store) Sweep(ctx context.Context, kind once.Kind, before time.Time) error {
	for {
		result, err := s.database.sweepSome(ctx, kind, before)
		if err != nil {
			return err
		}
		removed, err := result.RowsAffected()
		if err != nil || removed < sweepBatch {
			return err
		}
	}
}

// Usage implements [once.Store]. Triggers keep the figures, so they stay right when
// records are removed with DELETE.
func (s *Store) Usage(ctx context.Context, kind once.Kind) (once.Usage, error) {
	return s.database.usage(ctx, kind)
}

// scanRecord returns the result of readQuery, which is nil if there is no record.
func scanRecord(row *sql.Row) (*once.Record, error) {
	var used int64
	var data []byte
	err := row.Scan(&used, &data)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &once.Record{Used: time.UnixMicro(used), Data: data}, nil
}

func readUsage(ctx context.Context, db *sql.DB, kind once.Kind) (once.Usage, error) {
	var usage once.Usage
	err := db.QueryRowContext(ctx, usageQuery, int64(kind)).Scan(&usage.Records, &usage.Bytes)
	return usage, err
}

// A schema makes the store's tables in one kind of database.
type schema struct {
	// before, if there is one, is a statement to run before the transaction.
	before string
	// lock keeps other servers out until the commit. After it, the table once_version exists.
	lock string
	// migrations has, at index n, the statements that lead from version n to n+1.
	migrations [][]string
}

func (s *schema) setUp(ctx context.Context, db *sql.DB) error {
	if err := s.migrate(ctx, db); err != nil {
		return fmt.Errorf("sqlstore: cannot set up the tables: %w", err)
	}
	return nil
}

// migrate brings the tables to the version that this release uses.
func (s *schema) migrate(ctx context.Context, db *sql.DB) error {
	if s.before != "" {
		if _, err := db.ExecContext(ctx, s.before); err != nil {
			return err
		}
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err := tx.ExecContext(ctx, s.lock); err != nil {
		return err
	}
	var version int
	if err := tx.QueryRowContext(ctx, `SELECT coalesce(max(version), 0) FROM once_version`).Scan(&version); err != nil {
		return err
	}
	if version < 0 || version > len(s.migrations) {
		return fmt.Errorf("they have version %d, and this release knows only %d: use a later release", version, len(s.migrations))
	}
	for ; version < len(s.migrations); version++ {
		for _, statement := range s.migrations[version] {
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
