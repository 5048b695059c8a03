package rpcbind

import (
	"net"
	"os"

	"golang.org/x/sys/unix"
)

func join(fd, interfaceIndex int) error {
	request := unix.IPv6Mreq{Multiaddr: rpcGroup.As16(), Interface: uint32(interfaceIndex)}
	return unix.SetsockoptIPv6Mreq(fd, unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, &request)
}

// joinEverywhere makes a wildcard socket hear rpcGroup on each interface that allows it.
func joinEverywhere(conn *net.UDPConn) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	interfaces, _ := net.Interfaces()
	raw.Control(func(fd uintptr) {
		for _, ifi := range interfaces {
			join(int(fd), ifi.Index)
		}
	})
}

// listenGroup hears rpcGroup on one interface, and nothing else. Package net would
// bind the wildcard address instead.
func listenGroup(interfaceIndex int) (*net.UDPConn, error) {
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "multicast")
	defer file.Close()
	if err := unix.Bind(fd, &unix.SockaddrInet6{Port: wellKnownPort, Addr: rpcGroup.As16(), ZoneId: uint32(interfaceIndex)}); err != nil {
		return nil, err
	}
	if err := join(fd, interfaceIndex); err != nil {
		return nil, err
	}
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}
