// Package once makes a retried call to any program run once, across lost replies,
// reconnects, crashes and several servers.
//
// Saving a reply cache to disk cannot do that, since a crash may fall between a call's
// work and the saving of its reply. So a [Store] opens a transaction in the program's own
// database, the handler works in it, and the reply is committed with the work.
//
// A [Guard] is the server's side. It knows a stock client's call by the client's address
// and port, the XID, the user and the arguments. A client that dials with [Sessions]
// numbers its calls instead, so that addresses and XIDs play no part.
//
// # The route of a call
//
//  1. [Sessions.Intercept] takes an idle session, or opens one, and puts the call in an
//     envelope under the session's next number (client.go).
//  2. The guard works out the [ID] of the call's record: a digest for a stock client
//     (stock.go), and the session's id for an envelope (session.go).
//  3. The call waits for any copy that this server is already running (update.go).
//  4. [Store.Update] begins a transaction, waits for copies at other servers, and reads
//     the record. If the record has the call's reply, the call is a copy and gets it.
//  5. The handler runs (run.go). If it fails, its work is undone.
//  6. The store commits the new record with the work. Only then is the reply sent.
//
// When the store returns an error, the commit may still have succeeded. So that error
// never becomes the call's reply. The guard goes back to step 4, where the record shows
// what happened.
//
// A handler may therefore start more than once for one call, after a crash or a failed
// commit, but the work of only one start is committed. What it does outside the
// transaction, such as sending mail, is not covered.
package once
