package drc_test

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestAHundredCopiesOnAHundredConnectionsRunOnce(t *testing.T) {
	s, gate := newSubject(drc.Config{Scope: drc.ScopeHost}), make(chan struct{})
	s.hook = func(call *oncrpc.Call) error {
		call.Detach()
		<-gate
		return nil
	}
	server := &oncrpc.Server{Quick: true}
	server.Handle(1, 1, s.handler)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go server.Serve(l)
	defer server.Close()

	call, _ := xdr.Append(nil, &wire.Call{XID: 7, Program: 1, Version: 1, Procedure: 1})
	deadline := time.Now().Add(30 * time.Second)
	send := func() *net.TCPConn {
		conn, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
		if err != nil {
			t.Fatal(err)
		}
		conn.SetDeadline(deadline)
		conn.Write(wire.AppendRecord(nil, call))
		conn.CloseWrite()
		return conn
	}
	var conns []*net.TCPConn
	for range 100 {
		conns = append(conns, send())
	}
	for s.Stats().Waits < 99 && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
	close(gate)

	want := wire.AppendRecord(nil, append(wire.AppendSuccess(nil, 7), 0, 0, 0, 1))
	for _, conn := range conns {
		got, _ := io.ReadAll(conn)
		conn.Close()
		if !bytes.Equal(got, want) {
			t.Fatalf("got %x, want %x", got, want)
		}
	}
	if s.runs.Load() != 1 {
		t.Errorf("it ran %d times", s.runs.Load())
	}
}
