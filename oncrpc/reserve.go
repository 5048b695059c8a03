package oncrpc

import (
	"fmt"
	"time"
)

const (
	// maxReserved is how many bytes of results one connection's calls may be making
	// before the next has to wait.
	maxReserved = 1 << 20
	// waitingCall is about what the goroutine and the job of a waiting call cost.
	waitingCall = 16 << 10
	// maxWaiting is what a connection's waiting calls may cost before it is left unread.
	maxWaiting = 1 << 20
	// maxFewWaiting is what they may cost however many calls of other connections wait.
	maxFewWaiting = 64 << 10
)

// Reserve waits until the client is ready for n bytes of results. A detached handler
// calls it before it fetches more than 16 KiB of them, so that a client which asks
// for much and reads slowly is owed no more than it can take. Hold no lock meanwhile.
//
// It reports false if the connection has closed or too many calls wait, and the handler
// should then refuse the call. The room lasts until the handler returns or reserves
// again. On UDP, and before [Call.Detach], it does not wait.
func (c *Call) Reserve(n int) bool {
	j := c.job
	if j == nil || j.conn == nil {
		return true
	}
	j.conn.unreserve(j)
	// How long it waits is up to the client, so it must not use up the calls of others.
	j.server.countCalls(-1, -len(j.message))
	defer j.server.countCalls(1, len(j.message))
	return j.conn.reserve(j, max(n, 1))
}

// reserve waits for the client, and only then for the server. So the server's
// reservations are held by calls that are at work, and never by a stalled client.
func (c *conn) reserve(j *job, n int) bool {
	s, cost := c.server, waitingCall+len(j.message)
	c.mu.Lock()
	c.waiting += cost
	few := c.waiting <= maxFewWaiting
	c.mu.Unlock()

	if crowded := s.results.add(cost) > s.limits.buffered; crowded && !few {
		s.log.Warn("too many calls wait for their clients to take large replies; refusing more", "peer", j.Peer.String())
	} else {
		c.reserving <- struct{}{}
		defer func() { <-c.reserving }()
		if c.await(func() bool { return c.reserved < maxReserved }) && c.whenClientIsReady(s.limits.buffered/2, func() {}) {
			select {
			case s.reservations <- struct{}{}:
				j.reserved = n
			case <-s.ctx.Done():
			}
		}
	}
	s.results.add(-cost)
	c.mu.Lock()
	c.waiting, c.reserved = c.waiting-cost, c.reserved+j.reserved
	c.unlockAndSettle()
	return j.reserved > 0
}

func (c *conn) unreserve(j *job) {
	if j.reserved == 0 {
		return
	}
	c.mu.Lock()
	c.reserved, j.reserved = c.reserved-j.reserved, 0
	c.unlockAndSettle()
	<-c.server.reservations
}

// addInTurn queues a large reply that no [Call.Reserve] announced, once the outbox has
// room. A client that reads well may be owed more of them than the server buffers.
func (c *conn) addInTurn(reply []byte) {
	s := c.server
	s.results.add(len(reply))
	defer s.results.add(-len(reply))
	c.whenClientIsReady(s.limits.buffered, func() { c.out.add(reply) })
}

// whenClientIsReady runs then, under c.mu, once the outbox has room, and reports false
// if the connection closes first. It closes one that has stopped reading, if the
// calls that wait for all clients hold over limit bytes.
func (c *conn) whenClientIsReady(limit int, then func()) bool {
	c.mu.Lock()
	for writes, since := c.writes, time.Now(); !c.closed; {
		if backlog, _ := c.out.backlog(); backlog < maxBacklog {
			then()
			c.mu.Unlock()
			return true
		}
		if c.writes != writes {
			writes, since = c.writes, time.Now()
		} else if time.Since(since) >= stallTime && c.server.results.load() > limit {
			break
		}
		wake := time.AfterFunc(stallTime, c.changed.Broadcast)
		c.changed.Wait()
		wake.Stop()
	}
	c.mu.Unlock()
	c.abandon("closing a stalled connection to free memory", fmt.Errorf("waiting replies hold over %d bytes", limit))
	return false
}
