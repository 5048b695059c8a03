package drc

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// Stats would itself remove what has expired, so this test looks inside.
func TestEachNewClientRemovesTwoThatHaveExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := New(Config{})
		handler := cache.Wrap(oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error { return nil }))
		for conn := range uint64(30) {
			if conn == 20 {
				time.Sleep(2 * DefaultTTL)
			}
			handler.ServeRPC(t.Context(), &oncrpc.Call{Proc: oncrpc.Proc{Procedure: 1}, Peer: oncrpc.Peer{Transport: oncrpc.Unix, Conn: conn}})
		}
		clients := 0
		for i := range cache.clients {
			clients += len(cache.clients[i].clients)
		}
		if clients != 10 {
			t.Errorf("%d clients are left, want the 10 new ones", clients)
		}
	})
}
