package oncrpc

const (
	// maxReserved is how many bytes of results one connection's calls may be making
	// before the next has to wait.
	maxReserved = 1 << 20
	// waitingCall is about what the goroutine and the job of a waiting call cost.
	waitingCall = 16 << 10
)

// Reserve waits until the client is ready for n bytes of results. A detached handler
// calls it before it fetches more than 16 KiB of them, so that a client which asks
// for much and reads slowly is owed no more than it can take. Hold no lock meanwhile.
//
// It reports false if the connection has closed. The room lasts until the handler
// returns or reserves again. On UDP, and before [Call.Detach], it does not wait.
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
	cost := waitingCall + len(j.message)
	c.mu.Lock()
	c.waiting += cost
	c.unlockAndSettle()

	c.reserving.Lock()
	defer c.reserving.Unlock()
	if c.await(c.wantsResults) {
		select {
		case c.server.reservations <- struct{}{}:
			j.reserved = n
		case <-c.server.ctx.Done():
		}
	}
	c.mu.Lock()
	c.waiting, c.reserved = c.waiting-cost, c.reserved+j.reserved
	c.unlockAndSettle()
	return j.reserved > 0
}

// wantsResults reports whether another call may make large results. The caller holds c.mu.
func (c *conn) wantsResults() bool {
	backlog, _ := c.out.backlog()
	return backlog < maxBacklog && c.reserved < maxReserved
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
