package gss

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

func TestWindowAgreesWithASet(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var w window
	var highest uint32
	marked := map[uint32]bool{}
	for range 100_000 {
		spread := []int{3, 100, windowSize + 2, 3 * windowSize}[random.IntN(4)]
		number := uint32(max(int(highest)+random.IntN(spread)-spread*7/8, 0))
		want := fresh
		if number+windowSize <= highest {
			want = belowWindow
		} else if marked[number] {
			want = seen
		}
		if got := w.judge(number); got != want {
			t.Fatalf("%d, after %d: verdict %d, want %d", number, highest, got, want)
		}
		if want == fresh {
			w.mark(number)
			marked[number] = true
			highest = max(highest, number)
		}
	}
}

func TestNewCallsDoNotLeaveARecentOneBelowTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &clientContext{created: time.Now(), next: 1, flights: make([]flight, 4)}
		quickCalls := func(n int) time.Duration {
			began := time.Now()
			for range n {
				s := new(signer)
				s.enter(t.Context(), c)
				s.leave()
			}
			return time.Since(began)
		}
		slow := new(signer)
		slow.enter(t.Context(), c)
		time.AfterFunc(time.Millisecond, slow.leave)
		if within, beyond := quickCalls(3), quickCalls(100); within != 0 || beyond != time.Millisecond {
			t.Errorf("calls waited %v within the window, and %v beyond it", within, beyond)
		}
		new(signer).enter(t.Context(), c)
		if waited := quickCalls(100); waited != overtakeAfter {
			t.Errorf("a call that never ends held others up for %v", waited)
		}
	})
}
