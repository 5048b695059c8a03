// Package kvprog is the KV program: the types and stubs generated from kv.x,
// and a [Client] whose writes run once however often they are sent.
//
// The program's server is in package kvserver.
package kvprog
