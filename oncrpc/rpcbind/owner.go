package rpcbind

import (
	"encoding/binary"
	"net"
	"strconv"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// Owners are named as rpcbind names them: these two, or a uid in decimal.
const (
	superuser    = "superuser"
	unknownOwner = "unknown"
)

const firstUnreservedPort = 1024

func ownerName(uid int) string {
	if uid == 0 {
		return superuser
	}
	return strconv.Itoa(uid)
}

// ownerOf says who a local caller is. What it claims in its arguments proves nothing.
func ownerOf(peer oncrpc.Peer) string {
	switch {
	case peer.Transport == oncrpc.Unix && peer.Addr.Addr().Is4():
		return ownerName(int(binary.BigEndian.Uint32(peer.Addr.Addr().AsSlice())))
	case peer.Transport != oncrpc.Unix && peer.Addr.Port() < firstUnreservedPort:
		return superuser
	}
	return unknownOwner
}

// A userListener asks the kernel whose each connection is. A handler learns
// only a connection's addresses, so the uid takes the place of the remote one,
// which a unix socket lacks.
type userListener struct{ *net.UnixListener }

func (l userListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptUnix()
	if err != nil {
		return nil, err
	}
	if uid, known := peerUID(conn); known {
		return userConn{conn, uid}, nil
	}
	return conn, nil
}

type userConn struct {
	*net.UnixConn
	uid uint32
}

func (c userConn) RemoteAddr() net.Addr {
	return &net.TCPAddr{IP: binary.BigEndian.AppendUint32(nil, c.uid)}
}
