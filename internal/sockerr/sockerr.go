// Package sockerr names the errors of sockets, for use with errors.Is. Windows has
// numbers of its own for them, which package syscall's names never match.
package sockerr
