package oncrpc

import (
	"errors"
	"net"
	"syscall"
)

// Listen opens a TCP and a UDP socket on one address, such as "127.0.0.1:7411".
// With port 0 it finds a port that is free for both.
func Listen(address string) (net.Listener, net.PacketConn, error) {
	want, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, nil, err
	}
	family := ""
	if want.IP.To4() != nil {
		family = "4" // or Go would take 0.0.0.0 to mean IPv6 as well
	}
	for tries := 1; ; tries++ {
		stream, err := net.ListenTCP("tcp"+family, want)
		if err != nil {
			return nil, nil, err
		}
		port := stream.Addr().(*net.TCPAddr).Port
		packets, err := net.ListenUDP("udp"+family, &net.UDPAddr{IP: want.IP, Port: port, Zone: want.Zone})
		if err == nil {
			return stream, packets, nil
		}
		stream.Close()
		if want.Port != 0 || tries == 100 {
			return nil, nil, err
		}
	}
}

// ListenAndServe serves TCP and UDP on one address, until either fails or the
// server is closed. It always returns an error.
func (s *Server) ListenAndServe(address string) error {
	stream, packets, err := Listen(address)
	if err != nil {
		return err
	}
	ended := make(chan error, 2)
	go func() { ended <- s.Serve(stream) }()
	go func() { ended <- s.ServePacket(packets) }()
	err = <-ended
	if err != ErrServerClosed {
		stream.Close()
		packets.Close()
	}
	<-ended
	return err
}

// isPassing reports whether a socket may work again after err, as it does after
// running out of descriptors or after an ICMP message.
func isPassing(err error) bool {
	_, ok := errors.AsType[syscall.Errno](err)
	return ok
}
