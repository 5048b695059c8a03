package rpcbind

import (
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind/internal/prot"
)

// A portmapper's calls are small and its connections brief, so its limits are
// far below a server's defaults: it must not starve the service that embeds it.
const (
	maxCallSize    = 8 << 10
	maxConnections = 256
	idleTimeout    = 30 * time.Second
)

var loopbackPrefixes = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}

// An embedded portmapper is one with its sockets.
type embedded struct {
	portmapper
	server oncrpc.Server
	// starts serve the sockets, and closes close them even if serving has not begun.
	starts, closes []func() error
}

func newEmbedded(s Service) *embedded {
	p := &embedded{server: oncrpc.Server{
		Quick: true, Poll: -1, Logger: s.Logger,
		MaxRecord: maxCallSize, MaxConns: maxConnections, IdleTimeout: idleTimeout,
	}}
	if len(s.Allow) > 0 {
		p.server.Allow = slices.Concat(s.Allow, loopbackPrefixes)
	}
	p.mount(&p.server)
	return p
}

func (s Service) withEmbedded() (*Registration, error) {
	p := newEmbedded(s)
	ips := []netip.Addr{s.Addr.Addr()}
	if !ips[0].IsUnspecified() && ips[0] != loopback {
		ips = append(ips, loopback)
	}
	for _, ip := range ips {
		if err := p.listen(netip.AddrPortFrom(ip, wellKnownPort)); err != nil {
			p.close()
			return nil, fmt.Errorf("a portmapper cannot be started (%w)", err)
		}
	}
	summary := fmt.Sprintf("registered with an embedded portmapper on port %d", wellKnownPort)
	if err := p.listenUnix(socketPath); err != nil {
		summary += fmt.Sprintf("; give rpcinfo a host, since it has no socket (%v)", err)
	}
	for _, e := range s.entries() {
		p.table.set(e)
	}
	p.start()
	return registered(summary, p.close), nil
}

func (p *embedded) listen(addr netip.AddrPort) error {
	listener, packets, err := oncrpc.Listen(addr.String())
	if err != nil {
		return err
	}
	p.serve(listener)
	p.servePacket(packets)
	p.hearBroadcasts(packets.(*net.UDPConn))
	for version := uint32(prot.V4); version >= prot.V2; version-- {
		for _, e := range entriesAt(prot.PROGRAM, version, addr) {
			if _, inV2 := e.mapping(); inV2 || version > prot.V2 {
				p.table.set(e)
			}
		}
	}
	return nil
}

func (p *embedded) listenUnix(path string) error {
	// A portmapper that was killed leaves its socket behind.
	if conn, err := net.Dial("unix", path); err == nil {
		conn.Close()
	} else if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		os.Remove(path) // if this fails, Listen says why
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return err
	}
	// Any user may register, as with rpcbind.
	if err := os.Chmod(path, 0o666); err != nil {
		listener.Close()
		return err
	}
	p.serve(userListener{listener})
	p.table.set(Entry{prot.PROGRAM, prot.V4, netidLocal, path, ownerName(os.Geteuid())})
	p.table.set(Entry{prot.PROGRAM, prot.V3, netidLocal, path, ownerName(os.Geteuid())})
	return nil
}

func (p *embedded) serve(listener net.Listener) {
	p.starts = append(p.starts, func() error { return p.server.Serve(listener) })
	p.closes = append(p.closes, listener.Close)
}

func (p *embedded) servePacket(conn net.PacketConn) {
	p.starts = append(p.starts, func() error { return p.server.ServePacket(conn) })
	p.closes = append(p.closes, conn.Close)
}

// start comes once the table is full, so that no caller sees part of it.
func (p *embedded) start() {
	for _, serve := range p.starts {
		go serve()
	}
}

func (p *embedded) close() error {
	err := p.server.Close()
	for _, close := range p.closes {
		close()
	}
	return err
}
