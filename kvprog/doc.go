// Package kvprog is the KV program: the types and stubs generated from kv.x,
// and a [Client] whose writes run once however often they are sent.
//
// Most programs need only [NewClient], or a [Dialer] for options, and the methods
// of [Client]. The names that begin with KV are generated. The stubs among them,
// such as [KVV1Client], make single calls and leave sequence numbers to the caller.
//
// The program's server is in package kvserver.
package kvprog
