package audit

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/internal/reserved"
	"github.com/hapax-rpc/hapax/internal/sockerr"
	"github.com/hapax-rpc/hapax/internal/starttls"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A socket is one client, as a cache sees it: all its connections come from one port.
// It dials when it has something to send, and is safe for concurrent use.
type socket struct {
	server  *server
	auth    oncrpc.ClientAuth // the zero value unless the Dialer has a NewAuth
	waiting sync.Map          // for each XID in flight, the chan []byte that takes its replies

	mu   sync.Mutex
	port uint16
	conn *connection
}

// A connection is a TCP connection or a connected UDP socket, and the state of its reader.
type connection struct {
	raw     net.Conn
	stream  net.Conn      // raw, or TLS over it
	ended   chan struct{} // closed when the reader has ended
	refused chan struct{} // closed as well if a new connection would not help
	err     error         // why the reader ended
}

func (s *server) newSocket() *socket {
	socket := &socket{server: s}
	if s.dialer.NewAuth != nil {
		socket.auth = s.dialer.NewAuth(s.address)
	}
	return socket
}

// send writes messages back to back. On TCP they share one write.
func (s *socket) send(ctx context.Context, messages [][]byte) (*connection, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	if s.server.network == "udp" {
		for _, message := range messages {
			if _, err := s.conn.raw.Write(message); err != nil {
				return nil, fmt.Errorf("%w: %w", ErrNoReply, err)
			}
		}
		return s.conn, nil
	}
	var records []byte
	for _, message := range messages {
		records = wire.AppendRecord(records, message)
	}
	s.conn.stream.SetWriteDeadline(time.Now().Add(s.server.timeout))
	if _, err := s.conn.stream.Write(records); err != nil {
		s.conn.abort() // the call counts as lost, and the next one dials again
	}
	return s.conn, nil
}

// connect dials, unless the socket has a connection that works. The caller holds s.mu.
func (s *socket) connect(ctx context.Context) error {
	if s.conn != nil {
		select {
		case <-s.conn.ended:
			s.conn = nil
		default:
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, s.server.timeout)
	defer cancel()
	raw, err := s.dial(ctx)
	if err != nil {
		return connectError(err)
	}
	s.port = netip.MustParseAddrPort(raw.LocalAddr().String()).Port()
	s.server.reached.Store(new(raw.RemoteAddr().String()))
	conn := &connection{raw: raw, stream: raw, ended: make(chan struct{}), refused: make(chan struct{})}
	if s.server.dialer.TLS != nil {
		conn.stream, err = s.server.startTLS(ctx, raw)
		if err != nil {
			conn.abort()
			return connectError(err)
		}
	}
	s.conn = conn
	go s.read(conn)
	return nil
}

var errNeedsRoot = errors.New("a reserved port needs root or CAP_NET_BIND_SERVICE")

// connectError makes err an ErrNoReply, unless it has a cause that waiting will not mend.
func connectError(err error) error {
	if err == errNeedsRoot || errors.Is(err, starttls.ErrRefused) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrNoReply, err)
}

func (s *socket) dial(ctx context.Context) (net.Conn, error) {
	if s.port != 0 || !s.server.dialer.ReservedPort {
		return s.server.dialFrom(ctx, s.port)
	}
	for _, port := range reserved.Ports() {
		raw, err := s.server.dialFrom(ctx, port)
		if errors.Is(err, os.ErrPermission) {
			return nil, errNeedsRoot
		}
		if !sockerr.IsPortTaken(err) {
			return raw, err
		}
	}
	return nil, errors.New("every reserved port is in use")
}

// dialFrom binds even port 0: a port that connect picks may be shared, and then cannot be bound later.
func (s *server) dialFrom(ctx context.Context, port uint16) (net.Conn, error) {
	address := s.address
	if reached := s.reached.Load(); reached != nil {
		address = *reached
	}
	if s.network == "udp" {
		to, err := net.ResolveUDPAddr("udp", address) // it prefers IPv4, which more servers listen on
		if err != nil {
			return nil, err
		}
		return net.DialUDP("udp", &net.UDPAddr{Port: int(port)}, to)
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: int(port)}}
	raw, err := dialer.DialContext(ctx, "tcp", address)
	if op, ok := errors.AsType[*net.OpError](err); ok {
		op.Source = nil // ":0" would only puzzle a reader
	}
	return raw, err
}

func (s *server) startTLS(ctx context.Context, raw net.Conn) (net.Conn, error) {
	client := starttls.Client{Config: s.dialer.TLS, Address: s.address, AllowNoALPN: s.dialer.AllowNoALPN}
	return client.Secure(ctx, raw, s.nextXID(), s.program.Program, s.program.Version)
}

// read hands each reply to the call that waits for it, until the connection fails.
func (s *socket) read(conn *connection) {
	deliver := func(message []byte) {
		if !wire.IsReply(message) {
			return
		}
		if arrivals, ok := s.waiting.Load(binary.BigEndian.Uint32(message)); ok {
			select {
			case arrivals.(chan []byte) <- bytes.Clone(message):
			default:
			}
		}
	}
	if s.server.network == "udp" {
		conn.err = readDatagrams(conn.raw, deliver)
	} else {
		conn.err = readRecords(conn.stream, deliver)
	}
	conn.abort()
	close(conn.ended)
	op, ok := errors.AsType[*net.OpError](conn.err)
	if s.server.network == "udp" || ok && op.Op == "remote error" || errors.Is(conn.err, wire.ErrRecordTooLarge) {
		close(conn.refused) // a closed port, an alert of TLS, or no RPC server
	}
}

func readDatagrams(conn net.Conn, deliver func([]byte)) error {
	buf := make([]byte, 1<<16)
	for {
		n, err := conn.Read(buf)
		if err != nil {
			return err
		}
		deliver(buf[:n])
	}
}

func readRecords(conn net.Conn, deliver func([]byte)) error {
	records := wire.Splitter{Max: oncrpc.DefaultMaxRecord}
	buf := make([]byte, 1<<16)
	for {
		n, err := conn.Read(buf)
		if err != nil {
			return err
		}
		for rest := buf[:n]; len(rest) > 0; {
			var record []byte
			record, rest, err = records.Next(rest)
			if err != nil {
				return err
			}
			if record != nil {
				deliver(record)
			}
		}
	}
}

func (s *socket) close() {
	if s.auth.Close != nil {
		s.auth.Close(s.sendForFlavor)
	}
	s.hangUp()
}

// hangUp ends the socket's connection. A later call dials again, from the same port.
func (s *socket) hangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil {
		s.conn.abort()
		<-s.conn.ended
	}
}

// abort closes with a reset, which leaves no TIME_WAIT to hold the port.
func (c *connection) abort() {
	if tcp, ok := c.raw.(*net.TCPConn); ok {
		tcp.SetLinger(0)
	}
	c.raw.Close()
}
