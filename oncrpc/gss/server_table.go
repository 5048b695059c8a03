package gss

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/gss/internal/krb5"
)

const (
	// tokenLife is how long a token may pass the check of its time.
	tokenLife = 2 * krb5.MaxSkew

	// tokensPerContext bounds the tokens that are remembered. A replay of one that has been
	// forgotten early makes a context, but no call can be made or replayed in it: see handle.
	tokensPerContext = 4

	// sweepEvery is how often, at most, the creation of a context removes the expired ones.
	sweepEvery = time.Minute
)

// A table holds a server's contexts, and the tokens that created them, within their bounds.
type table struct {
	maxContexts, maxReplyBytes int
	replyBytes                 atomic.Int64

	mu       sync.RWMutex
	contexts map[handle]*serverContext
	tokens   map[tokenID]handle
	arrivals []arrival // of the tokens, oldest first
	sweptAt  time.Time
}

type tokenID = [sha256.Size]byte

type arrival struct {
	token tokenID
	at    time.Time
}

func newTable(maxContexts, maxReplyBytes int) *table {
	return &table{
		maxContexts:   maxContexts,
		maxReplyBytes: maxReplyBytes,
		contexts:      map[handle]*serverContext{},
		tokens:        map[tokenID]handle{},
	}
}

func (t *table) find(h []byte) *serverContext {
	if len(h) != len(handle{}) {
		return nil
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.contexts[handle(h)]
}

// add makes the context of a handshake. For a token that it knows, it returns the same
// context to a copy of the same call, and nil to any other.
func (t *table) add(accepted *krb5.Accepted, by creation, now time.Time) (c *serverContext, isNew bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if h, known := t.tokens[accepted.ID]; known {
		c = t.contexts[h]
		if c == nil || c.creation != by {
			return nil, false
		}
		return c, false
	}
	t.forgetTokens(now)
	t.makeSpace(now)

	c = &serverContext{
		principal: accepted.Principal,
		expires:   accepted.Expires,
		session:   accepted.Session,
		creation:  by,
		token:     accepted.Reply,
		usedAt:    now,
	}
	rand.Read(c.handle[:])
	t.contexts[c.handle] = c
	t.tokens[accepted.ID] = c.handle
	t.arrivals = append(t.arrivals, arrival{accepted.ID, now})
	return c, true
}

func (t *table) forgetTokens(now time.Time) {
	for len(t.arrivals) > 0 {
		oldest := t.arrivals[0]
		if now.Sub(oldest.at) <= tokenLife && len(t.arrivals)/tokensPerContext < t.maxContexts {
			return
		}
		delete(t.tokens, oldest.token)
		t.arrivals = t.arrivals[1:]
	}
}

// makeSpace removes expired contexts and, if the table is still full, a sixteenth of it:
// first the idlest of the principal that has the most, so that one cannot push out all others.
func (t *table) makeSpace(now time.Time) {
	if len(t.contexts) < t.maxContexts && now.Sub(t.sweptAt) < sweepEvery {
		return
	}
	t.sweptAt = now
	for _, c := range t.contexts {
		if !now.Before(c.expires) {
			t.removeLocked(c)
		}
	}
	if len(t.contexts) < t.maxContexts {
		return
	}
	ranking := t.idlestFirst()
	counts := map[string]int{}
	for i, r := range slices.Backward(ranking) {
		counts[r.principal]++
		ranking[i].place = counts[r.principal]
	}
	slices.SortStableFunc(ranking, func(a, b ranked) int { return cmp.Compare(b.place, a.place) })
	for _, r := range ranking[:1+len(ranking)/16] {
		t.removeLocked(r.serverContext)
	}
}

type ranked struct {
	*serverContext
	idleSince time.Time
	place     int // among its principal's, from the latest used
}

func (t *table) idlestFirst() []ranked {
	ranking := make([]ranked, 0, len(t.contexts))
	for _, c := range t.contexts {
		ranking = append(ranking, ranked{serverContext: c, idleSince: c.lastUse()})
	}
	slices.SortFunc(ranking, func(a, b ranked) int { return a.idleSince.Compare(b.idleSince) })
	return ranking
}

func (t *table) remove(c *serverContext) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeLocked(c)
}

func (t *table) removeLocked(c *serverContext) {
	delete(t.contexts, c.handle)
	t.replyBytes.Add(-int64(c.shed(true)))
}

// keepReply has a context keep what a handler answered.
func (t *table) keepReply(c *serverContext, id callID, call *oncrpc.Call, err error) {
	var results []byte
	switch {
	case err == oncrpc.ErrDrop, err == nil && call.Reply.Len() > maxKeptSize:
		return
	case err == nil:
		results = call.Reply.Bytes()
	}
	growth := c.keep(id, results, err)
	if growth != 0 && t.replyBytes.Add(int64(growth)) > int64(t.maxReplyBytes) {
		t.shedReplies()
	}
}

// shedReplies frees a quarter of the bound, from the idlest contexts.
func (t *table) shedReplies() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.replyBytes.Load() <= int64(t.maxReplyBytes) { // another call has done it
		return
	}
	for _, r := range t.idlestFirst() {
		if t.replyBytes.Add(-int64(r.shed(false))) <= int64(t.maxReplyBytes/4*3) {
			return
		}
	}
}
