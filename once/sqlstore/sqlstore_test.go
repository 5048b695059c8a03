package sqlstore_test

import (
	"context"
	"database/sql"
	"encoding/binary"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"github.com/hapax-rpc/hapax/internal/pgtest"
	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/once/sqlstore"
	"github.com/hapax-rpc/hapax/once/storetest"
)

// A database is an empty one of either kind, with a counter.
type database struct {
	driver, source string
	newStore       func(context.Context, *sql.DB) (*sqlstore.Store, error)
}

func newSQLite(t testing.TB) database {
	path := filepath.Join(t.TempDir(), "test.db")
	source := "file:" + path + "?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_pragma=foreign_keys(on)"
	return database{"sqlite", source, sqlstore.NewSQLite}.withCounter(t)
}

func newPostgres(t testing.TB, server *pgtest.Server) database {
	return database{"pgx", server.NewSchema(t), sqlstore.NewPostgreSQL}.withCounter(t)
}

func (d database) withCounter(t testing.TB) database {
	db := d.connect(t)
	defer db.Close()
	exec(t, db, `CREATE TABLE counter (id integer PRIMARY KEY, n integer NOT NULL)`)
	exec(t, db, `INSERT INTO counter VALUES (0, 0)`)
	return d
}

func (d database) connect(t testing.TB) *sql.DB {
	db, err := sql.Open(d.driver, d.source)
	must(t, err)
	db.SetMaxOpenConns(16)
	db.SetMaxIdleConns(16)
	t.Cleanup(func() { db.Close() })
	return db
}

func (d database) open(t testing.TB) (*sql.DB, *sqlstore.Store) {
	db := d.connect(t)
	store, err := d.newStore(t.Context(), db)
	must(t, err)
	return db, store
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func exec(t testing.TB, db *sql.DB, statement string, args ...any) {
	t.Helper()
	_, err := db.Exec(statement, args...)
	must(t, err)
}

func increment(ctx context.Context) error {
	_, err := sqlstore.Tx(ctx).ExecContext(ctx, `UPDATE counter SET n = n + 1 WHERE id = 0`)
	return err
}

func count(db *sql.DB) (n int, err error) {
	err = db.QueryRow(`SELECT n FROM counter WHERE id = 0`).Scan(&n)
	return n, err
}

func wantCount(t *testing.T, db *sql.DB, want int) {
	t.Helper()
	got, err := count(db)
	must(t, err)
	if got != want {
		t.Errorf("the work is committed %d times, want %d", got, want)
	}
}

func TestSQLite(t *testing.T) {
	testDatabase(t, newSQLite)
	t.Run("WorkThatSQLiteRolledBackGetsNoRecord", workThatSQLiteRolledBack)
	t.Run("ServerStartsBesideOneThatWrites", serverStartsBesideOneThatWrites)
}

func TestPostgreSQL(t *testing.T) {
	server := pgtest.Start(t)
	testDatabase(t, func(t testing.TB) database { return newPostgres(t, server) })
	for name, test := range map[string]func(*testing.T, database){
		"OldSnapshotCommitsNothing":            oldSnapshotCommitsNothing,
		"SweepPassesARecordThatIsBeingRenewed": sweepPassesARecordThatIsBeingRenewed,
		"RoundTrips":                           roundTrips,
		"AbortedWorkGetsNoRecord":              abortedWorkGetsNoRecord,
		"AnyBytesUnderOldStringRules":          anyBytesUnderOldStringRules,
		"StatementBesideOpenRows":              statementBesideOpenRows,
		"PreparedStatementBesideOpenRows":      preparedStatementBesideOpenRows,
		"ArgumentsReachTheDriver":              argumentsReachTheDriver,
	} {
		t.Run(name, func(t *testing.T) { test(t, newPostgres(t, server)) })
	}
}

func testDatabase(t *testing.T, newDatabase func(testing.TB) database) {
	storetest.Run(t, func(t *testing.T) storetest.Subject {
		d := newDatabase(t)
		db, store := d.open(t)
		_, twin := d.open(t)
		return storetest.Subject{Store: store, Twin: twin, Increment: increment, Count: func() (int, error) { return count(db) }}
	})
	for name, test := range map[string]func(*testing.T, database){
		"ServersStartTogether":              serversStartTogether,
		"LaterVersionIsRefused":             laterVersionIsRefused,
		"SweepGoesByItsIndex":               sweepGoesByItsIndex,
		"Format1":                           format1,
		"WorkThatBreaksADeferredConstraint": workThatBreaksADeferredConstraint,
		"UndoAfterAFailedStatement":         undoAfterAFailedStatement,
		"HandlerLeavesThingsOpen":           handlerLeavesThingsOpen,
		"TransactionEndsWithItsHandler":     transactionEndsWithItsHandler,
		"FailedUpdateFreesItsConnection":    failedUpdateFreesItsConnection,
		"ServersTakeTurnsWithASession":      serversTakeTurnsWithASession,
	} {
		t.Run(name, func(t *testing.T) { test(t, newDatabase(t)) })
	}
}

func serversStartTogether(t *testing.T, d database) {
	var group sync.WaitGroup
	for range 6 {
		db := d.connect(t)
		must(t, db.Ping())
		group.Go(func() {
			if _, err := d.newStore(t.Context(), db); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
}

// SQLite makes a transaction wait for the write lock only if it has read nothing yet.
func serverStartsBesideOneThatWrites(t *testing.T) {
	d := newSQLite(t)
	running, _ := d.open(t)
	starting := d.connect(t)
	wantCount(t, starting, 0)
	write, err := running.Begin()
	must(t, err)
	_, err = write.Exec(`UPDATE counter SET n = 1`)
	must(t, err)

	// SQLite's wait cannot be seen from outside, so the write ends after a while.
	time.AfterFunc(100*time.Millisecond, func() { write.Commit() })
	_, err = d.newStore(t.Context(), starting)
	must(t, err)
	wantCount(t, starting, 1)
}

func laterVersionIsRefused(t *testing.T, d database) {
	db, _ := d.open(t)
	exec(t, db, `INSERT INTO once_version VALUES (99)`)
	if _, err := d.newStore(t.Context(), db); err == nil || !strings.Contains(err.Error(), "version 99") {
		t.Errorf("got %v, want an error that names the version", err)
	}
}

func sweepGoesByItsIndex(t *testing.T, d database) {
	const records, old = 20000, 2500 // more than one batch
	db, store := d.open(t)
	key := map[string]string{"sqlite": `randomblob(16)`, "pgx": `decode(md5(i::text), 'hex')`}[d.driver]
	exec(t, db, `WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < $1)
		INSERT INTO once_records (kind, id, used, data) SELECT 1, `+key+`, i, `+key+` FROM n`, records)
	exec(t, db, `ANALYZE once_records`)

	explain := map[string]string{"sqlite": `EXPLAIN QUERY PLAN `, "pgx": `EXPLAIN `}[d.driver]
	rows, err := db.Query(explain+sqlstore.SweepStatements[d.driver], 1, old, 1000)
	must(t, err)
	var plan string
	for rows.Next() {
		var line string
		columns := map[string][]any{"sqlite": {new(any), new(any), new(any), &line}, "pgx": {&line}}[d.driver]
		must(t, rows.Scan(columns...))
		plan += line + "\n"
	}
	if !strings.Contains(plan, "once_records_by_age") || strings.Contains(plan, "Seq Scan") || strings.Contains(plan, "SCAN once_records") {
		t.Errorf("the sweep reads more than the old records:\n%s", plan)
	}

	must(t, store.Sweep(t.Context(), once.KindStockCall, time.UnixMicro(old)))
	usage, err := store.Usage(t.Context(), once.KindStockCall)
	must(t, err)
	if want := (once.Usage{Records: records - old, Bytes: 16 * (records - old)}); usage != want {
		t.Errorf("%+v is left, want %+v", usage, want)
	}
	var counters int
	must(t, db.QueryRow(`SELECT count(*) FROM once_usage`).Scan(&counters))
	if counters != 1 {
		t.Errorf("the usage takes %d rows, want 1", counters)
	}
}

func someRecord(n uint64) *once.Record {
	return &once.Record{Used: time.Unix(1, 0), Data: binary.BigEndian.AppendUint64(nil, n)}
}

func wantRecords(t *testing.T, store once.Store, kind once.Kind, want int64) {
	t.Helper()
	usage, err := store.Usage(t.Context(), kind)
	must(t, err)
	if usage.Records != want {
		t.Errorf("there are %d records, want %d", usage.Records, want)
	}
}
