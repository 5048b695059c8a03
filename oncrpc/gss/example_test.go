package gss_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/gss"
	"github.com/hapax-rpc/hapax/xdr"
)

// A server that tells each caller who it is. The example needs a realm, and a keytab
// with the keys of a service such as whoami/localhost.
func ExampleServer() {
	kerberos, err := gss.NewServer(gss.ServerConfig{Keytab: "whoami.keytab", MinSecurity: gss.Krb5i})
	if err != nil {
		log.Fatal(err)
	}
	var server oncrpc.Server
	kerberos.Protect(&server)
	server.Handle(0x20000001, 1, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		if call.Proc.Procedure == 1 {
			call.Reply.String(call.Principal, xdr.Unbounded)
		}
		return nil
	}))
	listener, err := net.Listen("tcp", "localhost:7000")
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(server.Serve(listener))
}

// A client of that server, with the ticket that kinit got.
func ExampleClient() {
	kerberos, err := gss.NewClient(gss.ClientConfig{Service: "whoami@localhost", Security: gss.Krb5p})
	if err != nil {
		log.Fatal(err)
	}
	dialer := oncrpc.Dialer{NewAuth: kerberos.NewAuth}
	client := dialer.NewClient("tcp", "localhost:7000")
	defer client.Close()

	whoami := oncrpc.Proc{Program: 0x20000001, Version: 1, Procedure: 1}
	err = client.Call(context.Background(), whoami, nil, func(d *xdr.Decoder) { fmt.Println(d.String(xdr.Unbounded)) })
	if err != nil {
		log.Print(err)
	}
}

func ExampleNewClient_withoutATicket() {
	_, err := gss.NewClient(gss.ClientConfig{Service: "whoami@localhost", Cache: "FILE:no-such-cache"})
	fmt.Println(err)
	// Output: there is no ticket in no-such-cache; run kinit
}
