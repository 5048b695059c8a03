package budget

import (
	"slices"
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

func TestWhatMayBeTaken(t *testing.T) {
	const calls, bytes = 8, 1 << 20
	type take struct {
		kind Kind
		n    int
	}
	for name, c := range map[string]struct {
		others, own []take // held beforehand, by the datagrams and by the connection
		take
		want bool
	}{
		"bytes past the limit":            {[]take{{Input, bytes}}, nil, take{Input, Small + 1}, false},
		"a few bytes from the margin":     {[]take{{Input, bytes}}, nil, take{Input, Small}, true},
		"a few bytes past the margin":     {[]take{{Input, bytes + bytes/8}}, nil, take{Input, 1}, false},
		"results behind full arguments":   {[]take{{Args, 2 * bytes}}, nil, take{Results, bytes}, true},
		"a call past the limit":           {slices.Repeat([]take{{Args, 1}}, calls), nil, take{Args, 1}, false},
		"a call within the share":         {nil, []take{{Args, 1}}, take{Args, 1}, true},
		"a call past the share":           {nil, []take{{Args, 1}, {Args, 1}}, take{Args, 1}, false},
		"arguments past the share":        {nil, []take{{Args, bytes / 16}}, take{Args, 1}, false},
		"results past what is yet unread": {nil, []take{{Results, resultsShare}}, take{Results, 1}, false},
	} {
		b := New(calls, bytes)
		datagrams, conn := b.Open(nil), b.Open(func() {})
		for account, takes := range map[*Account][]take{datagrams: c.others, conn: c.own} {
			for _, held := range takes {
				account.TryTake(held.kind, held.n)
			}
		}
		if got := conn.TryTake(c.kind, c.n); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAClosedAccountKeepsOnlyItsRunningCalls(t *testing.T) {
	b := New(100, 1<<20)
	a := b.Open(func() {})
	used := func() [kinds]int { return [kinds]int{b.Used(Input), b.Used(Args), b.Used(Results)} }
	for kind := range kinds {
		a.TryTake(kind, 100)
	}
	a.Close()
	if got := used(); got != [kinds]int{Args: 100} || b.Calls() != 1 {
		t.Errorf("at the close: %v bytes and %d calls", got, b.Calls())
	}
	for kind := range kinds {
		a.Release(kind, 100)
	}
	if got := used(); got != [kinds]int{} || b.Calls() != 0 {
		t.Errorf("after the releases: %v bytes and %d calls", got, b.Calls())
	}
}

func TestAWaiterThatLeavesGetsNothing(t *testing.T) {
	for _, how := range []string{"interrupted", "closed"} {
		synctest.Test(t, func(t *testing.T) {
			b := New(1, 1<<20)
			holder, leaver := b.Open(nil), b.Open(func() {})
			holder.TryTake(Args, 1)
			interrupt, granted := make(chan struct{}), make(chan bool)
			go func() { granted <- leaver.Take(Args, 1, interrupt) }()
			synctest.Wait()
			if how == "closed" {
				leaver.Close()
			} else {
				close(interrupt)
				synctest.Wait()
			}
			holder.Release(Args, 1)
			if <-granted || b.Calls() != 0 {
				t.Errorf("a waiter that was %s got its call", how)
			}
		})
	}
}

func TestWhenAStalledConnectionIsClosed(t *testing.T) {
	for name, c := range map[string]struct {
		stall Stall
		waits bool // another connection waits for room
		want  time.Duration
	}{
		"half a record":               {Stall{}, true, patience},
		"a slow reader":               {Stall{Replies: true, HasRead: true}, true, patience},
		"no reader, and nobody waits": {Stall{Replies: true}, false, patience},
		"no reader":                   {Stall{Replies: true}, true, briefPatience},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := New(100, 1<<20)
			closed := make(chan struct{})
			stalled := b.Open(func() { close(closed) })
			defer stalled.Close()
			c.stall.Since = time.Now()
			stalled.Adjust(0, 2<<20, c.stall)
			if c.waits {
				go b.Open(func() {}).Take(Results, 1, nil)
			}
			<-closed
			if got := time.Since(c.stall.Since); got != c.want {
				t.Errorf("%s: after %v", name, got)
			}
		})
	}
}

func TestOneShortageOfCallsClosesOneConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(2, 1<<20)
		closed := make(chan int, 2)
		for i := range 2 {
			a := b.Open(func() { closed <- i }) // its call has yet to end
			a.Adjust(0, 100, Stall{Since: time.Now()})
			time.Sleep(2 * patience)
			defer a.Close()
			a.TryTake(Args, 1)
		}
		time.Sleep(patience)
		if len(closed) != 1 || <-closed != 0 {
			t.Error("want only the connection that had been stalled longest to be closed")
		}
	})
}
