//go:build !linux

package rpcbind

import (
	"errors"
	"net"
)

func joinEverywhere(*net.UDPConn) {}

func listenGroup(int) (*net.UDPConn, error) { return nil, errors.ErrUnsupported }
