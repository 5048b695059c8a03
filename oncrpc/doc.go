// Package oncrpc is a server and a client for ONC RPC version 2 (RFC 5531), over
// UDP, TCP and unix sockets, in clear text or over TLS (RFC 9289).
//
// Most programs describe their protocol in a .x file, and let "hapax gen" write
// a typed client around a [Client] and a [Handler] around their own methods.
//
// A client may send a call again when no reply comes: see [Resend]. So a handler may see
// the same call twice. Packages drc and once make it run once.
//
// # Handlers and goroutines
//
// A reader is a goroutine that takes calls from sockets. By default each call detaches
// from its reader before the handler runs, so a handler may block for as long as it likes,
// and calls on one connection run at the same time and in any order.
//
// If the [Server] is Quick, handlers run on the reader itself, one after another, and
// their replies leave together. A handler that is about to block calls [Call.Detach].
// The handler keeps the goroutine, and the reader carries on in another.
//
// A [Call] is reused when its handler returns, with its arguments and anything borrowed
// from them. Copy what you keep. A handler that panics or exits its goroutine is answered
// with [ErrSystem], and harms no other call.
//
// # Room
//
// A server's room is its budget of MaxCalls detached calls and MaxBuffered bytes. When
// either runs out, the server closes the connection that has been stalled longest. A
// stalled connection is one whose peer has stopped sending a call or reading its replies.
// If none is stalled, a stream waits and a datagram is dropped.
//
// A handler waits for room in Detach and in [Call.Reserve], so it must hold no lock across
// them. A handler with large results calls Reserve before it fetches them, and may send
// them from its own buffer with [Call.Lend].
//
// # The route of a call
//
// For those who read the source. On a stream:
//
//  1. server_stream.go: Serve accepts the connection, and Conn.open gives it to a reader.
//  2. server_stream.go: streamReader.run asks for input. poller.read in server_poll.go reads
//     all the connections that have some. Under TLS, and off Linux, soleSource.read reads one.
//  3. server_stream.go: serveRecord cuts the input into records. A call that
//     cannot start yet is held, and heldReader.run starts it later.
//  4. server_call.go: job.run admits the call, authenticates it, runs the handler and
//     encodes the reply. job.detach is the one place where a call leaves its reader.
//  5. server_stream.go: Conn.queue puts the reply in the outbox. The reader writes it after
//     its batch, or Conn.finish does if the call detached.
//
// On UDP, packetReader.run in server_udp.go does steps 2, 3 and 5. At the client the route
// is Client.Call in client.go, and then client_call.go from top to bottom.
//
// A reader owns its batch, and the inbox of each connection in it. A job owns its call and
// its reply. An outbox owns what is queued in it.
//
// Locks are taken in this order: Server.mu, Conn.mu, poller.mu, link.mu, endpoint.mu,
// pending.mu. The locks of the budget, an outbox and an alarm come last, and are never
// held together. No lock is held while a handler, an interceptor or a hook runs.
package oncrpc
