package drc_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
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

// Copies on a stream all wait, so their replies must not all be made at once.
func TestLargeRepliesToCopiesWaitForTheirClient(t *testing.T) {
	for _, c := range []struct{ finished, hangsUp bool }{{false, false}, {true, false}, {false, true}, {true, true}} {
		synctest.Test(t, func(t *testing.T) {
			s, gate := newSubject(drc.Config{}), make(chan struct{})
			s.padding = 1 << 20
			s.hook = func(*oncrpc.Call) error {
				<-gate
				return nil
			}
			arrive := make(chan struct{})
			server := new(oncrpc.Server)
			server.Handle(1, 1, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
				<-arrive
				return s.handler.ServeRPC(ctx, call)
			}))
			client, conn := net.Pipe()
			listener := make(oneConn, 1)
			listener <- conn
			go server.Serve(listener)
			defer server.Close()

			const copies = 30
			call, _ := xdr.Append(nil, &wire.Call{XID: 7, Program: 1, Version: 1, Procedure: 1})
			client.Write(bytes.Repeat(wire.AppendRecord(nil, call), copies))
			arrive <- struct{}{}
			synctest.Wait()
			steps := []chan struct{}{arrive, gate}
			if c.finished {
				slices.Reverse(steps)
			}
			for _, step := range steps {
				close(step)
				synctest.Wait()
			}
			if held := server.Stats().Buffered; held > 4<<20 {
				t.Errorf("%+v: the server holds %d MiB", c, held>>20)
			}
			if c.hangsUp {
				client.Close()
				synctest.Wait()
				if waiting := server.Stats().Calls; waiting != 0 || s.runs.Load() != 1 {
					t.Errorf("%+v: %d copies still wait, after %d runs", c, waiting, s.runs.Load())
				}
				return
			}
			_, err := io.CopyN(io.Discard, client, int64(copies*(wire.MarkSize+wire.SuccessSize+4+s.padding)))
			if stats := s.Stats(); err != nil || s.runs.Load() != 1 || stats.Hits+stats.Waits != copies-1 {
				t.Errorf("got %v after %d runs, with %+v", err, s.runs.Load(), stats)
			}
		})
	}
}

// oneConn is a listener without sockets.
type oneConn chan net.Conn

func (l oneConn) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l oneConn) Close() error   { close(l); return nil }
func (l oneConn) Addr() net.Addr { return &net.TCPAddr{} }
