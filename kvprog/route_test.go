package kvprog_test

import (
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestSlowClusterIsSentNoCopies(t *testing.T) {
	const failover = 100 * time.Millisecond
	slowly := func(_ *oncrpc.Call, run func() error) error {
		time.Sleep(2 * failover)
		return run()
	}
	// A stall of this machine is true silence, so one clean try is enough.
	for range 5 {
		r := newRig(t, kvserver.Config{})
		dialer := kvprog.Dialer{Scheme: kvprog.SchemeClerk, Failover: failover, RPC: oncrpc.Dialer{Retransmit: time.Hour}}
		c := dial(t, dialer, "tcp", r.node().address, r.node().address)
		r.inject(slowly, slowly, slowly, slowly)
		mustAppend(t, c, "a")
		before := len(r.writes())
		mustAppend(t, c, "b")
		if len(r.writes()) == before+1 {
			return
		}
	}
	t.Error("a call that was no slower than the last went to a second node")
}
