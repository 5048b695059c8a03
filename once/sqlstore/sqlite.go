package sqlstore

import (
	"context"
	"database/sql"
)

// NewSQLite returns a store in a SQLite database, and makes or upgrades its tables.
// Open the database with a busy timeout, and for speed with journal_mode WAL.
func NewSQLite(ctx context.Context, db *sql.DB) (*Store, error) { return open(ctx, db, &sqlite) }

// sqliteLock changes nothing, but takes the database's write lock as any write does.
const sqliteLock = `DELETE FROM once_version WHERE false`

var sqlite = dialect{
	embedded:   true,
	lockSchema: `CREATE TABLE IF NOT EXISTS once_version (version integer PRIMARY KEY); ` + sqliteLock,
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

	lock: sqliteLock,
	read: `SELECT used, data FROM once_records WHERE kind = $1 AND id = $2`,
	// After some errors SQLite rolls back by itself, and commits each later statement alone.
	keep: `RELEASE SAVEPOINT once`,

	sweep: `DELETE FROM once_records WHERE kind = $1 AND id IN (
		SELECT id FROM once_records WHERE kind = $1 AND used < $2 ORDER BY used LIMIT $3)`,
}
