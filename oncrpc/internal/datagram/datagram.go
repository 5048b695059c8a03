// Package datagram reads and writes UDP in batches: with recvmmsg and sendmmsg
// on Linux, and elsewhere in batches of one. The build tag "portable" takes the
// second way on Linux too, so that it can be tested there.
package datagram

import (
	"net"
	"net/netip"
)

// MaxSize is the most that a UDP datagram carries over IPv4.
const MaxSize = 65507

// bufferSize holds any datagram. It is no power of two, so that the buffers of a
// batch do not all fall into the same few sets of the CPU's cache.
const bufferSize = 1<<16 + 192

// A Message is one datagram.
type Message struct {
	Data []byte
	// Peer is the other end. It is not set when writing to a connected socket.
	Peer netip.AddrPort
	// Local is the address that was called, and so the one to answer from.
	Local netip.AddrPort
}

// A Socket makes Readers and Writers, which may all be used at the same time.
type Socket interface {
	NewReader() Reader
	NewWriter() Writer
	// Batched reports whether Readers can return many messages, and Try works.
	Batched() bool
}

// A Reader is for one goroutine at a time.
type Reader interface {
	// Try reads what has arrived, and reports whether there is a batch or an error.
	Try() bool
	// Wait waits until there is a batch or an error.
	Wait()
	// Batch returns what was read. It is valid until the next read.
	Batch() ([]Message, error)
}

// A Writer is for one goroutine at a time.
type Writer interface {
	// Add copies m to the batch, and may send the batch.
	Add(m Message)
	// Flush sends the batch. It skips a message that cannot be sent, and returns
	// the last such error since the previous Flush.
	Flush() error
}

// New prepares conn. With segment set, Linux gets a run of equal-sized messages
// for one peer in one piece, and cuts it up itself (UDP GSO).
func New(conn net.PacketConn, segment bool) (Socket, error) {
	if udp, ok := conn.(*net.UDPConn); ok {
		return newUDP(udp, segment)
	}
	return portable{conn}, nil
}

// AddrPort returns the plain form of a UDP or TCP address: IPv4 is never mapped
// into IPv6. Any other address gives the zero value.
func AddrPort(addr net.Addr) netip.AddrPort {
	if ip, ok := addr.(interface{ AddrPort() netip.AddrPort }); ok {
		return unmap(ip.AddrPort())
	}
	return netip.AddrPort{}
}

func unmap(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }
