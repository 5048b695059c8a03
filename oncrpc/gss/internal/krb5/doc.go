// Package krb5 is the Kerberos 5 mechanism of GSS-API (RFC 4121), for the AES key types.
//
// A client's [Credentials] get a [Ticket]. [Ticket.Offer] makes the first token of a
// handshake, [Keytab.Accept] checks it and makes the second, and [Offer.Finish] checks
// that. Each side then has a [Session], which signs and seals messages.
//
// gokrb5 supplies the ASN.1 types, key derivation, keytabs and the exchanges with the KDC.
// The rest is here, because gokrb5 lacks it or cannot be trusted with it: its acceptor
// believes the realm that the client states, its ciphers derive their keys again for each
// message, and its readers of ticket caches and of krb5.conf panic on files that exist.
package krb5
