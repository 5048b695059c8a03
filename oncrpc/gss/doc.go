// Package gss is RPCSEC_GSS version 1 (RFC 2203) with Kerberos 5, for servers and clients
// of package oncrpc. It needs no cgo, and takes the AES key types.
//
// A client proves itself once, with a ticket, and so creates a context: keys that both
// ends share until the ticket expires. Each call then carries the context's handle, a
// sequence number and a checksum. A [Server] gives its handlers the client's name, such as
// "alice@EXAMPLE.ORG", in [oncrpc.Call].Principal. A [Client] creates its context at the
// first call, and again whenever the server has lost it.
//
// # Retries
//
// Handlers see plain arguments and write plain results. So packages drc and once know a
// copy of a call even if it has a new sequence number or a new context.
//
// A copy that repeats a sequence number, as libtirpc's do on UDP, never reaches a handler.
// It gets the reply to the first copy, if that is among its context's latest.
package gss

// The route of a call at the server:
//
//  1. server.go: Server.Authenticate reads the credential (wire.go). A call that creates a
//     context ends in Server.create.
//  2. server_table.go finds the context, and Server.serve checks the header's checksum.
//  3. wire.go unwraps the arguments.
//  4. server_context.go claims the sequence number, or finds the reply to a repeated one.
//  5. The handler runs, and its reply is kept, wrapped and signed.
//
// The table's lock is taken before a context's.
