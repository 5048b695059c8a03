// Package oncrpc is a server and a client for ONC RPC version 2 (RFC 5531), over
// UDP, TCP and unix sockets, in clear text or over TLS (RFC 9289).
//
// Most programs describe their protocol in a .x file, and let "hapax gen" write
// a typed client around a [Client] and a [Handler] around their own methods.
//
// A client resends a call until it is answered, so a handler may see the same
// call twice. Package drc makes it run once.
package oncrpc
