// Package budget keeps account of a server's calls and bytes, in all and for each
// connection. It knows nothing of sockets.
//
// There is one rule. When calls or bytes run out, the connection that has been stalled
// longest is closed. If none is stalled, Take waits and TryTake fails.
package budget

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Kind is a use of memory. A call holds Input, then Args, and then also Results.
type Kind int

// The kinds.
const (
	Input   Kind = iota // records that are being read, or whose calls have yet to start
	Args                // calls that have detached; each take is also one call
	Results             // replies that are being made, or have yet to be sent
	kinds
)

const (
	// Small is the most bytes that may be taken from the margin above the limit, so that
	// short calls do not queue behind long ones.
	Small = 16 << 10

	// resultsShare is how many bytes of results a connection may hold before its next
	// take waits for the client to read.
	resultsShare = 512 << 10

	// A connection is stalled once it has moved nothing for so long.
	patience = time.Second
	// One that has never taken a reply which had to wait gets less, if others wait for it.
	// A call may wait so long twice: to start, and for room for its results.
	briefPatience = 50 * time.Millisecond

	// checkGap spaces the searches for stalled connections.
	checkGap = 2 * time.Millisecond
)

// A Budget is a server's calls and bytes.
type Budget struct {
	maxCalls, maxBytes int

	// margin is an eighth of maxBytes. Small takes may pass the limit by that much. So may
	// a kind that holds less than that, or calls waiting for room for their results could
	// be kept waiting for ever by their own arguments.
	margin int

	calls, bytes atomic.Int64 // changed under mu

	mu        sync.Mutex
	used      [kinds]int
	queues    [kinds][]*waiter
	stalls    map[*Account]Stall
	check     *time.Timer
	checkAt   time.Time // zero if no check is due
	checkedAt time.Time
}

// An Account is one connection's part of a Budget. It may have a quarter of the calls,
// with arguments of a sixteenth of the bytes.
type Account struct {
	budget *Budget
	evict  func()               // nil for the account of all datagrams, which may have everything
	turn   [kinds]chan struct{} // the queue of this account's takers; only the first is a waiter
	done   chan struct{}

	// These are guarded by budget.mu.
	calls   int
	used    [kinds]int
	first   [kinds]*waiter // while it waits for the account's own share
	closed  bool
	hasRead bool
}

type waiter struct {
	account *Account
	n       int
	granted chan struct{}
}

// A Stall says that a connection holds bytes which only its peer can move.
type Stall struct {
	Since   time.Time // when they last moved; zero if there are none
	Replies bool      // they are replies
	HasRead bool      // the peer has taken replies which had to wait, now or earlier
}

// New returns a budget with nothing taken.
func New(calls, bytes int) *Budget {
	return &Budget{maxCalls: calls, maxBytes: bytes, margin: max(bytes/8, 1), stalls: map[*Account]Stall{}}
}

// Open returns an account. evict must close the connection, and then the account.
func (b *Budget) Open(evict func()) *Account {
	return &Account{budget: b, evict: evict, done: make(chan struct{})}
}

// Calls returns the calls that are taken.
func (b *Budget) Calls() int { return int(b.calls.Load()) }

// Used returns the bytes of one kind.
func (b *Budget) Used(kind Kind) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used[kind]
}

// HasRoom reports whether n more bytes would fit. It takes no lock.
func (b *Budget) HasRoom(n int) bool {
	limit := b.maxBytes
	if n <= Small {
		limit += b.margin
	}
	return int(b.bytes.Load())+n <= limit
}

func (b *Budget) fits(kind Kind, n int) bool {
	if kind == Args && b.Calls() >= b.maxCalls {
		return false
	}
	return b.HasRoom(n) || b.used[kind] < b.margin
}

func (a *Account) isWithinShare(kind Kind) bool {
	b := a.budget
	switch {
	case a.evict == nil:
		return true
	case kind == Args:
		return a.calls < max(b.maxCalls/4, 1) && a.used[Args] < max(b.maxBytes/16, 1)
	case kind == Results:
		return a.used[Results] < resultsShare
	}
	return true
}

// TryTake takes n bytes, if they can be had at once.
func (a *Account) TryTake(kind Kind, n int) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	overtakes := len(b.queues[kind]) > 0 && n > Small || len(a.turn[kind]) > 0
	if overtakes || a.closed && kind != Args || !a.isWithinShare(kind) || !b.fits(kind, n) {
		return false
	}
	a.take(kind, n)
	return true
}

// Take takes n bytes. It waits first for the account's share, and then for the budget.
// So what the budget gives goes to connections that can use it. It reports false if the
// account closes or the wait is interrupted.
func (a *Account) Take(kind Kind, n int, interrupt <-chan struct{}) bool {
	if a.TryTake(kind, n) {
		return true
	}
	b := a.budget
	b.mu.Lock()
	if a.turn[kind] == nil {
		a.turn[kind] = make(chan struct{}, 1)
	}
	turn := a.turn[kind]
	b.mu.Unlock()
	turn <- struct{}{}
	defer func() { <-turn }()

	w := &waiter{account: a, n: n, granted: make(chan struct{})}
	b.mu.Lock()
	a.first[kind] = w
	a.settle()
	b.mu.Unlock()

	select {
	case <-w.granted:
		return true
	case <-a.done:
	case <-interrupt:
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-w.granted:
		return true
	default:
	}
	a.first[kind] = nil
	b.queues[kind] = slices.DeleteFunc(b.queues[kind], func(other *waiter) bool { return other == w })
	a.settle()
	return false
}

func (a *Account) take(kind Kind, n int) {
	if kind == Args {
		a.calls++
		a.budget.calls.Add(1)
	}
	a.add(kind, n)
	a.budget.watch()
}

// add counts n more bytes, or fewer. A closed account's input and results were written
// off when it closed, but its calls may still be running.
func (a *Account) add(kind Kind, n int) {
	if n != 0 && (kind == Args || !a.closed) {
		a.used[kind] += n
		a.budget.used[kind] += n
		a.budget.bytes.Add(int64(n))
	}
}

// Release undoes a take.
func (a *Account) Release(kind Kind, n int) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if kind == Args {
		a.calls--
		a.budget.calls.Add(-1)
	}
	a.add(kind, -n)
	a.settle()
}

// Adjust counts bytes that have come or gone without asking, and says whether the
// connection is waiting for its peer.
func (a *Account) Adjust(input, results int, stall Stall) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.add(Input, input)
	a.add(Results, results)
	a.hasRead = stall.HasRead
	if stall.Since.IsZero() || a.closed {
		delete(b.stalls, a)
	} else {
		b.stalls[a] = stall
	}
	a.settle()
}

// Close ends the account's waits, and writes off its input and its results. Call it once.
func (a *Account) Close() {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.add(Input, -a.used[Input])
	a.add(Results, -a.used[Results])
	a.closed = true
	close(a.done)
	delete(b.stalls, a)
	for kind := range kinds {
		b.queues[kind] = slices.DeleteFunc(b.queues[kind], func(w *waiter) bool { return w.account == a })
	}
	a.settle()
}

// settle serves the waiters after a change to the account.
func (a *Account) settle() {
	b := a.budget
	for kind := range kinds {
		if w := a.first[kind]; w != nil && !a.closed && a.isWithinShare(kind) {
			a.first[kind] = nil
			b.queues[kind] = append(b.queues[kind], w)
		}
		for len(b.queues[kind]) > 0 && b.fits(kind, b.queues[kind][0].n) {
			w := b.queues[kind][0]
			b.queues[kind][0] = nil
			b.queues[kind] = b.queues[kind][1:]
			w.account.take(kind, w.n)
			close(w.granted)
		}
	}
	b.watch()
}

// shortage reports what has run out, and whether anyone is kept waiting by it.
func (b *Budget) shortage() (calls, bytes, urgent bool) {
	calls = b.Calls() >= b.maxCalls
	waiting := len(b.queues[Input])+len(b.queues[Results]) > 0 || len(b.queues[Args]) > 0 && !calls
	return calls, waiting || int(b.bytes.Load()) > b.maxBytes, calls || waiting
}

// watch arranges a search for stalled connections, if something has run out.
func (b *Budget) watch() {
	if len(b.stalls) == 0 {
		return
	}
	if calls, bytes, _ := b.shortage(); calls || bytes {
		b.checkBy(b.checkedAt.Add(checkGap))
	}
}

func (b *Budget) checkBy(at time.Time) {
	if !b.checkAt.IsZero() && !at.Before(b.checkAt) {
		return
	}
	b.checkAt = at
	if b.check == nil {
		b.check = time.AfterFunc(time.Until(at), b.evictStalled)
	} else {
		b.check.Reset(time.Until(at))
	}
}

// evictStalled is the rule: it closes connections, longest stalled first, until there is
// room. Each has given up its memory before another gets the room.
func (b *Budget) evictStalled() {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.checkAt = time.Time{}
	b.checkedAt = now
	preferReaders := sync.OnceFunc(b.preferReaders)
	longestFirst := func(x, y *Account) int { return b.stalls[x].Since.Compare(b.stalls[y].Since) }
	for _, a := range slices.SortedFunc(maps.Keys(b.stalls), longestFirst) {
		stall, stalled := b.stalls[a]
		calls, bytes, urgent := b.shortage()
		if !stalled || !bytes && (!calls || a.calls == 0) {
			continue // closing it would not help
		}
		neverRead := stall.Replies && !stall.HasRead
		due := stall.Since.Add(patience)
		if neverRead && urgent {
			due = stall.Since.Add(briefPatience)
		}
		if due.After(now) {
			b.checkBy(due)
			continue
		}
		if neverRead {
			preferReaders()
		}
		delete(b.stalls, a)
		b.mu.Unlock()
		a.evict()
		b.mu.Lock()
		if !bytes {
			break // its calls take a moment to end
		}
	}
}

// preferReaders moves the connections that are known to read to the front of the queues.
// The others may be a crowd that never reads, in which each would use up its patience.
// Doing so at all times would starve new connections.
func (b *Budget) preferReaders() {
	for kind, queue := range b.queues {
		var readers, others []*waiter
		for _, w := range queue {
			if w.account.hasRead {
				readers = append(readers, w)
			} else {
				others = append(others, w)
			}
		}
		b.queues[kind] = append(readers, others...)
	}
}
