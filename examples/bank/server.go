package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"net/url"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	_ "modernc.org/sqlite"             // the driver "sqlite"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/once/sqlstore"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func serve(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	address := flags.String("listen", defaultAddress, "serve on this `address`, over TCP and UDP")
	source := flags.String("db", "bank.db", "a SQLite `file`, or a postgres:// URL")
	flags.Parse(args)
	if flags.NArg() > 0 {
		return errUsage
	}

	db, store, err := openDatabase(ctx, *source)
	if err != nil {
		return err
	}
	defer db.Close()

	var server oncrpc.Server
	guard := once.NewGuard(&server, store, once.Config{})
	defer guard.Close()
	guard.Handle(BANK_PROG, BANK_V1, NewBankV1Handler(bank{db}), BANK_DEPOSIT, BANK_TRANSFER)

	tcp, udp, err := oncrpc.Listen(*address)
	if err != nil {
		return err
	}
	fmt.Println("listening on", tcp.Addr())
	failed := make(chan error, 2)
	go func() { failed <- server.Serve(tcp) }()
	go func() { failed <- server.ServePacket(udp) }()
	select {
	case err := <-failed:
		server.Close()
		return err
	case <-ctx.Done():
		grace, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		return server.Shutdown(grace)
	}
}

// openDatabase opens the bank's database, and the store that shares it.
func openDatabase(ctx context.Context, source string) (*sql.DB, *sqlstore.Store, error) {
	driver, newStore, schema := "pgx", sqlstore.NewPostgreSQL, postgresSchema
	if !strings.HasPrefix(source, "postgres://") && !strings.HasPrefix(source, "postgresql://") {
		driver = "sqlite"
		newStore = sqlstore.NewSQLite
		schema = sqliteSchema
		source = "file:" + url.PathEscape(source) + "?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)"
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxOpenConns(16)
	db.SetMaxIdleConns(16)
	if _, err := db.ExecContext(ctx, schema); err != nil {
		db.Close()
		return nil, nil, err
	}
	store, err := newStore(ctx, db)
	if err != nil {
		db.Close()
		return nil, nil, err
	}
	return db, store, nil
}
