//go:build !linux

package rpcbind

import "net"

func peerUID(*net.UnixConn) (uid uint32, known bool) { return 0, false }
