package budget

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlySmallTakesOvertakeAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100, 1<<20)
		open := func() *Account { return b.Open(func() {}) }
		holder := open()
		holder.TryTake(Input, 768<<10)
		granted := make(chan bool)
		go func() { granted <- open().Take(Input, 512<<10, nil) }()
		synctest.Wait()
		if open().TryTake(Input, Small+1) {
			t.Error("a large take went first, and enough of those would starve the waiter")
		}
		if !open().TryTake(Input, Small) {
			t.Error("a small take had to queue")
		}
		holder.Close()
		if !<-granted {
			t.Error("the waiter got nothing")
		}
	})
}

func TestWhenCallsRunOutOnlyAConnectionWithCallsIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(1, 1<<20)
		closed := make(chan string, 2)
		idle := b.Open(func() { closed <- "idle" })
		busy := b.Open(func() { closed <- "busy" })
		idle.Adjust(100, 0, Stall{Since: time.Now()})
		busy.TryTake(Args, 100)
		time.Sleep(10 * patience)
		busy.Adjust(100, 0, Stall{Since: time.Now()})
		time.Sleep(10 * patience)
		if len(closed) != 1 || <-closed != "busy" {
			t.Error("the wrong connections were closed")
		}
	})
}
