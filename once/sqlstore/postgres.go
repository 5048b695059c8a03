package sqlstore

// A round trip to PostgreSQL costs more than the statement that it carries. So an update
// makes only the two that any transaction needs: its lock and its look at the record travel
// with BEGIN, and its write with COMMIT.
//
// Package sql can send several statements at once only as text with no parameters, and
// gets back only the last one's count of rows. So the values are written as numbers and
// hex digits, and the store guesses the record and asks whether the guess is right.

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/once"
)

var postgresSchema = schema{
	// The lock's key is "once" in ASCII. The table is looked for first, since even
	// CREATE TABLE IF NOT EXISTS needs the right to create.
	lock: `SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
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
		// The server plans a routine's statements once, and those of a text every time.
		// An assignment is the cheapest way to call a function.
		`CREATE PROCEDURE once_lock(key bigint) LANGUAGE plpgsql AS $$ DECLARE unused text; BEGIN
			unused := pg_advisory_xact_lock(key);
		END $$`,
		// once_is takes nulls for no record.
		`CREATE FUNCTION once_is(of_kind smallint, of_id bytea, guessed_used bigint, guessed_data bytea) RETURNS boolean
		LANGUAGE plpgsql AS $$ DECLARE same boolean; BEGIN
			SELECT used = guessed_used AND data = guessed_data INTO same FROM once_records WHERE kind = of_kind AND id = of_id;
			RETURN CASE WHEN found THEN same ELSE guessed_data IS NULL END;
		END $$`,
		// It is no upsert: where the isolation level has let the transaction read an outdated
		// record, the write must fail. A record that existed may have been swept since.
		`CREATE PROCEDURE once_put(of_kind smallint, of_id bytea, new_used bigint, new_data bytea, existed boolean)
		LANGUAGE plpgsql AS $$ BEGIN
			IF existed THEN
				UPDATE once_records SET used = new_used, data = new_data WHERE kind = of_kind AND id = of_id;
			END IF;
			IF NOT found THEN
				INSERT INTO once_records VALUES (of_kind, of_id, new_used, new_data);
			END IF;
		END $$`,
	}},
}

// FOR UPDATE looks at a row again if it was renewed since the statement began.
const postgresSweep = `DELETE FROM once_records WHERE ctid = ANY (ARRAY(
	SELECT ctid FROM once_records WHERE kind + 0 = $1 AND used < $2 ORDER BY used LIMIT $3 FOR UPDATE SKIP LOCKED))`

// mergeUsage makes one row of the rows that once_usage has for a kind.
const mergeUsage = `WITH merged AS (
		DELETE FROM once_usage WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM once_usage
			WHERE kind = $1 AND (SELECT count(*) FROM once_usage WHERE kind = $1) > 1
			FOR UPDATE SKIP LOCKED))
		RETURNING kind, records, bytes)
	INSERT INTO once_usage SELECT kind, sum(records), sum(bytes) FROM merged GROUP BY kind`

type postgres struct {
	db      *sql.DB
	guesses guesses
}

// NewPostgreSQL returns a store in a PostgreSQL database, which any number of servers may
// share, and makes or upgrades its tables. Each running call takes one connection, so
// bound them with [sql.DB.SetMaxOpenConns], and keep as many with [sql.DB.SetMaxIdleConns].
func NewPostgreSQL(ctx context.Context, db *sql.DB) (*Store, error) {
	if err := postgresSchema.setUp(ctx, db); err != nil {
		return nil, err
	}
	return &Store{&postgres{db: db}}, nil
}

func (p *postgres) update(ctx context.Context, id once.ID, run step) error {
	conn, err := p.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	committed := false
	defer func() {
		if !committed {
			rollBack(ctx, conn)
		}
	}()

	last, err := begin(ctx, conn, id, p.guesses.get(id))
	if err != nil {
		return err
	}
	change, err := runOn(ctx, conn, run, last)
	if err != nil {
		return err
	}
	if err := commit(ctx, conn, id, last, change); err != nil {
		return err
	}
	committed = true
	p.guesses.put(id, change.Record)
	return nil
}

// begin opens a transaction, waits for other updates of id, and returns its record.
func begin(ctx context.Context, conn *sql.Conn, id once.ID, guess *once.Record) (*once.Record, error) {
	// An advisory lock also covers a record that does not exist yet. The savepoint follows
	// the lock, so that a rollback to it keeps the lock. once_is has a statement of its
	// own, so it sees what the lock's last holder committed.
	result, err := conn.ExecContext(ctx, fmt.Sprintf(
		`BEGIN; CALL once_lock(%d); SAVEPOINT once; SELECT WHERE once_is(%s, %s)`,
		lockKey(id), idText(id), recordText(guess)))
	if err != nil {
		return nil, err
	}
	rows, err := result.RowsAffected()
	if err == nil && rows == 1 {
		return guess, nil
	}
	return scanRecord(conn.QueryRowContext(ctx, readQuery, int64(id.Kind), id.Key[:]))
}

// runOn calls run in the transaction that begin has opened.
func runOn(ctx context.Context, conn *sql.Conn, run step, last *once.Record) (once.Change, error) {
	var change once.Change
	var runErr error
	err := asTx(conn, func(tx *sql.Tx) {
		transaction := &Transaction{tx: tx, serial: true}
		change, runErr = transaction.lend(ctx, run, last)
	})
	return change, cmp.Or(err, runErr)
}

// commit makes a change. After a statement that fails, the server skips the rest of the text.
func commit(ctx context.Context, conn *sql.Conn, id once.ID, last *once.Record, change once.Change) error {
	var undo, write string
	if change.Undo {
		undo = `ROLLBACK TO SAVEPOINT once; `
	}
	if change.Record == nil {
		write = fmt.Sprintf(`DELETE FROM once_records WHERE (kind, id) = (%s)`, idText(id))
	} else {
		write = fmt.Sprintf(`CALL once_put(%s, %s, %t)`, idText(id), recordText(change.Record), last != nil)
	}
	_, err := conn.ExecContext(ctx, undo+write+`; COMMIT`)
	return err
}

// rollBack ends a transaction or else its connection, which must not go back to the pool in one.
func rollBack(ctx context.Context, conn *sql.Conn) {
	if _, err := conn.ExecContext(ctx, `ROLLBACK`); err != nil {
		conn.Raw(func(any) error { return driver.ErrBadConn })
	}
}

// lockKey must be the same in every release. It is a hash, so that no client can name
// one of the program's own locks.
func lockKey(id once.ID) int64 {
	sum := sha256.Sum256(append(id.Key[:], byte(id.Kind)))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// idText returns kind and id as SQL. A string with E means the same under all settings.
func idText(id once.ID) string { return fmt.Sprintf(`'%d', E'\\x%x'`, id.Kind, id.Key[:]) }

// recordText returns used and data as SQL.
func recordText(r *once.Record) string {
	if r == nil {
		return `NULL, NULL`
	}
	return fmt.Sprintf(`'%d', E'\\x%x'`, r.Used.UnixMicro(), r.Data)
}

func (p *postgres) sweepSome(ctx context.Context, kind once.Kind, before time.Time) (sql.Result, error) {
	return p.db.ExecContext(ctx, postgresSweep, int64(kind), before.UnixMicro(), sweepBatch)
}

func (p *postgres) usage(ctx context.Context, kind once.Kind) (once.Usage, error) {
	if _, err := p.db.ExecContext(ctx, mergeUsage, int64(kind)); err != nil {
		return once.Usage{}, err
	}
	return readUsage(ctx, p.db, kind)
}

// guesses holds some of the sessions' records as this server last wrote them. For any
// other ID the guess is that it has no record. A wrong guess costs one round trip.
type guesses [4096]atomic.Pointer[guess]

// maxGuess bounds the data of a guess, and so that of all to 4 MiB.
const maxGuess = 1024

type guess struct {
	id     once.ID
	record *once.Record
}

func (g *guesses) place(id once.ID) *atomic.Pointer[guess] {
	return &g[int(binary.BigEndian.Uint16(id.Key[:]))%len(g)]
}

func (g *guesses) get(id once.ID) *once.Record {
	if kept := g.place(id).Load(); kept != nil && kept.id == id {
		return kept.record
	}
	return nil
}

func (g *guesses) put(id once.ID, r *once.Record) {
	if id.Kind == once.KindSession && r != nil && len(r.Data) <= maxGuess {
		g.place(id).Store(&guess{id, r})
	}
}
