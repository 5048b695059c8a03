package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net"

	_ "modernc.org/sqlite"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/once/sqlstore"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// Each call takes the next ticket, and no retry skips one.
func Example() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:") // a real program names a file
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	if _, err := db.Exec(`CREATE TABLE tickets (number integer PRIMARY KEY)`); err != nil {
		log.Fatal(err)
	}
	store, err := sqlstore.NewSQLite(ctx, db)
	if err != nil {
		log.Fatal(err)
	}

	var server oncrpc.Server
	guard := once.NewGuard(&server, store, once.Config{})
	defer guard.Close()
	take := oncrpc.Proc{Program: 0x20000100, Version: 1, Procedure: 1}
	guard.Handle(take.Program, take.Version, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		var number int64
		err := sqlstore.Tx(ctx).QueryRowContext(ctx, `INSERT INTO tickets DEFAULT VALUES RETURNING number`).Scan(&number)
		call.Reply.Int64(number)
		return err
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go server.Serve(listener)
	defer server.Close()

	dialer := oncrpc.Dialer{Intercept: new(once.Sessions).Intercept}
	client := dialer.NewClient("tcp", listener.Addr().String())
	defer client.Close()
	for range 2 {
		if err := client.Call(ctx, take, nil, func(d *xdr.Decoder) { fmt.Println(d.Int64()) }); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// 1
	// 2
}
