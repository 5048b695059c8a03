package main

import (
	"context"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// configured returns a server as its flags leave it.
func configured(t *testing.T, flags string) *serve {
	s := &serve{log: slog.New(slog.DiscardHandler), out: io.Discard}
	cmd := s.command()
	check(t, cmd.ParseFlags(strings.Fields(flags)))
	check(t, s.configure(cmd.Flags()))
	return s
}

// serving runs s in this process. Stop is what an interrupt does, and waits for the end.
func serving(t *testing.T, s *serve) (address string, stop func()) {
	listener, packets, err := oncrpc.Listen("127.0.0.1:0")
	check(t, err)
	store, err := kvserver.Open(s.store)
	check(t, err)
	store.Register(&s.rpc)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		s.serveUntilEnd(ctx, listener, packets, store)
		store.Close()
	}()
	stop = func() { cancel(); <-ended }
	t.Cleanup(stop)
	return listener.Addr().String(), stop
}

func connect(t *testing.T, network, address string) net.Conn {
	conn, err := net.Dial(network, address)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(30 * time.Second)) // below the defaults of the time-outs
	return conn
}

func words(values ...uint32) []byte {
	var e xdr.Encoder
	for _, value := range values {
		e.Uint32(value)
	}
	return e.Bytes()
}

var nullRecord = words(1<<31|40, 1, 0, 2, kvprog.KV_PROG, kvprog.KV_V1, 0, 0, 0, 0, 0)

func TestTimeoutsCloseAConnection(t *testing.T) {
	for flags, sent := range map[string][]byte{"--idle-timeout 20ms": nil, "--record-timeout 20ms": nullRecord[:20]} {
		address, _ := serving(t, configured(t, flags))
		conn := connect(t, "tcp", address)
		conn.Write(sent)
		if _, err := conn.Read(make([]byte, 1)); err != io.EOF {
			t.Errorf("%s: the read ended with %v", flags, err)
		}
	}
}

func TestMaxConns(t *testing.T) {
	s := configured(t, "--max-conns 2")
	address, _ := serving(t, s)
	for range 5 {
		conn := connect(t, "tcp", address)
		conn.Write(nullRecord)
		conn.Read(make([]byte, 1))
	}
	if open := s.rpc.Stats().Conns; open != 2 {
		t.Errorf("%d connections are open", open)
	}
}

func TestDRCScope(t *testing.T) {
	put := words(7, 0, 2, kvprog.KV_PROG, kvprog.KV_V1, kvprog.KV_PUT, 0, 0, 0, 0, 1, 'k'<<24, 0)
	for flags, replayed := range map[string]bool{"": false, "--drc-scope host": true, "--drc-scope host --drc-entries 0": false} {
		address, _ := serving(t, configured(t, flags))
		var replies [2][64]byte
		for i := range replies {
			conn := connect(t, "udp", address)
			conn.Write(put)
			_, err := conn.Read(replies[i][:])
			check(t, err)
		}
		if (replies[0] == replies[1]) != replayed {
			t.Errorf("with %q, a copy from another port got %x after %x", flags, replies[1], replies[0])
		}
	}
}

func TestShutdownTimeoutBoundsTheWaitForACall(t *testing.T) {
	var log lockedBuffer
	s := configured(t, "--shutdown-timeout 17ms")
	s.log = slog.New(slog.NewTextHandler(&log, nil))
	running := make(chan struct{})
	s.rpc.Handle(7, 1, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		call.Detach()
		close(running)
		<-ctx.Done()
		return nil
	}))
	address, stop := serving(t, s)
	connect(t, "udp", address).Write(words(1, 0, 2, 7, 1, 1, 0, 0, 0, 0))
	<-running
	stop()
	if !strings.Contains(log.String(), `calls unanswered" waited=17ms`) {
		t.Errorf("the server logged %q", log.String())
	}
}

// What these do is tested with the packages that have them.
func TestFlagsReachTheParts(t *testing.T) {
	if s := configured(t, ""); s.rpc.DisableGSO || s.store.Cache == nil || s.cache.MaxEntries != 0 {
		t.Errorf("by default: DisableGSO %v, cache %+v", s.rpc.DisableGSO, s.cache)
	}
	if s := configured(t, "--udp-gso=false --max-calls 4 --drc-entries 5"); !s.rpc.DisableGSO || s.rpc.MaxCalls != 4 || s.cache.MaxEntries != 5 {
		t.Errorf("with flags: DisableGSO %v, MaxCalls %d, cache %+v", s.rpc.DisableGSO, s.rpc.MaxCalls, s.cache)
	}
}

func TestDefaultsFitAMemoryLimit(t *testing.T) {
	for _, c := range []struct {
		flags string
		limit int64
		want  string
	}{
		{"", 512 << 20, "memory is limited to 512MiB, so at most: --max-buffered 32MiB, --drc-bytes 32MiB, --max-reply-bytes 32MiB, " +
			"--max-conns 2048, --max-calls 2048, --max-clerks 65536, --max-sessions 16384, 170MiB for keys and values\n"},
		{"--max-bytes 1GiB --max-sessions 60000 --max-record 80MiB", 1 << 30, "memory is limited to 1GiB, so at most: --max-reply-bytes 64MiB, " +
			"--max-conns 4096, --max-clerks 131072\n"},
		{"--data d", 8 << 30, ""},
	} {
		var out strings.Builder
		s := &serve{out: &out}
		cmd := s.command()
		check(t, cmd.ParseFlags(strings.Fields(c.flags)))
		s.fitDefaults(cmd.Flags(), c.limit)
		if out.String() != c.want {
			t.Errorf("with %q:\n got %q\nwant %q", c.flags, out.String(), c.want)
		}
	}
}
