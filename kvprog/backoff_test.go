package kvprog_test

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func silentAddress(t *testing.T) string {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { socket.Close() })
	return socket.LocalAddr().String()
}

func TestTriesBoundTheCopiesToEachNode(t *testing.T) {
	dialer := kvprog.Dialer{Scheme: kvprog.SchemeClerk, Failover: time.Hour}
	dialer.RPC = oncrpc.Dialer{Retransmit: time.Millisecond, Backoff: oncrpc.Backoff{Tries: 3}}
	c := dial(t, dialer, "udp", silentAddress(t), silentAddress(t))
	_, err := c.Append(patient(t), "k", []byte("a"))
	if stats := c.Stats(); !errors.Is(err, kvprog.ErrUnknownOutcome) || stats.Calls != 2 || stats.Retransmissions != 4 {
		t.Errorf("got %v after %+v", err, stats)
	}
}

func TestANodeThatUsesUpItsTriesIsLeftForTheNext(t *testing.T) {
	dialer := kvprog.Dialer{Scheme: kvprog.SchemeClerk, Failover: time.Hour}
	dialer.RPC = oncrpc.Dialer{Retransmit: time.Second, Backoff: oncrpc.Backoff{Tries: 1}}
	r := newRig(t, kvserver.Config{})
	mustAppend(t, dial(t, dialer, "udp", silentAddress(t), r.node().address), "a")
}
