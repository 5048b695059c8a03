package sqlstore

import (
	"context"
	"database/sql"
)

// NewPostgreSQL returns a store in a PostgreSQL database, which any number of servers may
// share, and makes or upgrades its tables. Each running call takes one connection, so
// bound them with [sql.DB.SetMaxOpenConns], and keep as many with [sql.DB.SetMaxIdleConns].
func NewPostgreSQL(ctx context.Context, db *sql.DB) (*Store, error) { return open(ctx, db, &postgres) }

var postgres = dialect{
	// The lock's key is "once" in ASCII. The table is looked for first, since even
	// CREATE TABLE IF NOT EXISTS needs the right to create.
	lockSchema: `SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
		SELECT pg_advisory_xact_lock(1869505381, 0);
		DO $$ BEGIN
			IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'once_version') THEN
				CREATE TABLE once_version (version integer PRIMARY KEY);
			END IF;
		END $$`,
	migrations: [][]string{{
		`CREATE TABLE once_records (
			kind smallint NOT NULL,
			id   bytea    NOT NULL,
			used bigint   NOT NULL, -- microseconds since 1970
			data bytea    NOT NULL,
			PRIMARY KEY (id, kind)
		)`,
		// "+ 0" keeps the planner from looking an ID up here when it believes a kind is rare.
		`CREATE INDEX once_records_by_age ON once_records ((kind + 0), used)`,
		// Each change adds a row. One row for all would make every commit wait for the last.
		`CREATE TABLE once_usage (kind smallint NOT NULL, records bigint NOT NULL, bytes bigint NOT NULL)`,
		`ALTER TABLE once_usage REPLICA IDENTITY FULL`,
		`CREATE FUNCTION once_count() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO once_usage VALUES (
				coalesce(new.kind, old.kind),
				CASE tg_op WHEN 'INSERT' THEN 1 WHEN 'DELETE' THEN -1 ELSE 0 END,
				coalesce(length(new.data), 0) - coalesce(length(old.data), 0));
			RETURN NULL;
		END $$`,
		`CREATE TRIGGER once_count AFTER INSERT OR DELETE ON once_records
			FOR EACH ROW EXECUTE FUNCTION once_count()`,
		`CREATE TRIGGER once_count_update AFTER UPDATE ON once_records
			FOR EACH ROW WHEN (length(new.data) <> length(old.data)) EXECUTE FUNCTION once_count()`,
		// An advisory lock also covers a record that does not exist yet. The SELECT is a
		// statement of its own, so it sees what the lock's last holder committed.
		`CREATE FUNCTION once_lock_and_read(of_kind smallint, of_id bytea) RETURNS SETOF once_records
		LANGUAGE plpgsql AS $$ BEGIN
			PERFORM pg_advisory_xact_lock(hashtextextended(encode(of_id, 'hex'), of_kind));
			RETURN QUERY SELECT * FROM once_records WHERE kind = of_kind AND id = of_id;
		END $$`,
	}},

	read: `SELECT used, data FROM once_lock_and_read($1, $2)`,

	// FOR UPDATE looks at a row again if it was renewed since the statement began.
	sweep: `DELETE FROM once_records WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM once_records WHERE kind + 0 = $1 AND used < $2 ORDER BY used LIMIT $3 FOR UPDATE SKIP LOCKED))`,
	compact: `WITH merged AS (
			DELETE FROM once_usage WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM once_usage
				WHERE kind = $1 AND (SELECT count(*) FROM once_usage WHERE kind = $1) > 1
				FOR UPDATE SKIP LOCKED))
			RETURNING kind, records, bytes)
		INSERT INTO once_usage SELECT kind, sum(records), sum(bytes) FROM merged GROUP BY kind`,
}
