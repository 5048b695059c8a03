//go:build !linux || portable

package datagram

import "net"

func newUDP(conn *net.UDPConn, _ bool) (Socket, error) { return portable{conn}, nil }
