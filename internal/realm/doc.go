// Package realm gives a test a Kerberos realm of its own, with MIT's KDC on loopback.
package realm
