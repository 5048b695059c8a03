package oncrpc

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// track adds c to the server's connections, and reports false if it must be refused.
func (s *Server) track(c *conn) bool {
	s.mu.Lock()
	full, late := len(s.conns) >= s.limits.conns, s.isDraining()
	if !full && !late {
		c.watch()
		if s.conns == nil {
			s.conns = map[*conn]struct{}{}
		}
		s.conns[c] = struct{}{}
		s.open.Add(1)
	}
	s.mu.Unlock()
	if full {
		s.log.Warn("too many connections; refusing more", "limit", s.limits.conns, "peer", c.peer.String())
	}
	return !full && !late
}

func (s *Server) forget(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	s.open.Done()
}

func (s *Server) connections() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

// reclaim closes the connections that have held memory longest without progress.
// It frees a little more than it must, so that its search is seldom repeated.
func (s *Server) reclaim() {
	type holder struct {
		*conn
		since time.Time
	}
	var holders []holder
	for _, c := range s.connections() {
		c.mu.Lock()
		if c.held > 0 {
			holders = append(holders, holder{c, c.progressed})
		}
		c.mu.Unlock()
	}
	slices.SortFunc(holders, func(a, b holder) int { return a.since.Compare(b.since) })
	limit := s.limits.buffered
	for _, h := range holders {
		if s.buffered.load() <= limit-limit/16 {
			break
		}
		h.abandon("closing a stalled connection to free memory", fmt.Errorf("connections hold over %d bytes", limit))
	}
}

// noteRead records the state in which a read has left the connection. Only
// beginning or finishing a record is progress, so trickling bytes gains nothing.
func (c *conn) noteRead(now time.Time, finishedRecord bool) {
	c.mu.Lock()
	if finishedRecord || !c.midRecord {
		c.progressed = now
	}
	c.partial, c.midRecord = cap(c.records.Buffered()), c.records.Begun()
	if c.midRecord && !c.closed && c.deadline().Before(c.alarmAt) {
		c.setAlarm()
	}
	c.unlockAndSettle()
}

// progress records that a call has ended or replies have left. The caller holds c.mu.
func (c *conn) progress() {
	if !c.midRecord {
		c.progressed = time.Now()
	}
}

func (c *conn) deadline() time.Time {
	if c.midRecord {
		return c.progressed.Add(c.server.limits.record)
	}
	return c.progressed.Add(c.server.limits.idle)
}

func (c *conn) setAlarm() {
	c.alarmAt = c.deadline()
	c.alarm.Reset(time.Until(c.alarmAt))
}

// checkDeadline runs at the alarm. The alarm is not moved for every call, so the
// deadline may well be later by now.
func (c *conn) checkDeadline() {
	c.mu.Lock()
	now := time.Now()
	if !c.midRecord && !c.isQuiet() {
		c.progressed = now
	}
	late, midRecord := !now.Before(c.deadline()), c.midRecord
	if !late && !c.closed {
		c.setAlarm()
	}
	c.mu.Unlock()

	switch {
	case late && midRecord:
		c.abandon("closing a connection that does not finish its record", fmt.Errorf("waited %v", c.server.limits.record))
	case late:
		c.close()
	}
}
