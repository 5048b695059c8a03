package trace

import "container/list"

const (
	maxConnections = 16384
	maxHeld        = 24 << 20 // bytes of unfinished messages and early segments, in all streams
)

// connections follows the TCP connections that were active most recently. One
// that has ended stays too, to recognise segments that TCP sends again. One
// that is pushed out is picked up in mid-stream if it goes on.
type connections struct {
	calls   *matcher
	streams map[route]*stream
	byUse   list.List // of *connection, the stalest first
	held    int
	scratch []byte // for searching a stream
	spares  spares
	opening *stream // one with no SYN, whose first segments wait for any that they overtook

	gaps     int
	stray    int // RPC streams with bytes that were no message
	squeezed int // messages cut short for want of memory
}

type connection struct {
	table   *connections
	streams [2]stream
	use     *list.Element
	opened  int64 // its first frame
	ended   bool
	rpc     bool // it has carried a message; trouble in other connections is not reported
	held    int
}

func (t *connections) add(p *packet) {
	s := t.streams[p.route]
	if p.header.SYN || s != t.opening && len(p.payload)+p.missing > 0 {
		t.settle()
	}
	if s != nil && p.header.SYN && s.supersededBy(p.header) {
		t.close(s.conn)
		s = nil
	}
	if s == nil {
		s = t.open(p)
	}
	c := s.conn
	t.byUse.MoveToBack(c.use)
	s.add(p)

	t.weigh(c)
	for t.held > maxHeld || t.byUse.Len() > maxConnections {
		stalest := t.byUse.Front().Value.(*connection)
		for i := range stalest.streams {
			if stalest.streams[i].records.cut() {
				t.squeezed++
			}
		}
		t.close(stalest)
	}
}

func (t *connections) weigh(c *connection) {
	held := c.streams[0].held() + c.streams[1].held()
	t.held += held - c.held
	c.held = held
}

// settle starts the opening stream at its lowest segment. It must be called
// before any other data is read, so that messages are seen in their order.
func (t *connections) settle() {
	if s := t.opening; s != nil {
		t.opening = nil
		s.origin = s.early[0].seq
		s.next = s.early[0].seq
		s.drain()
		t.weigh(s.conn)
	}
}

func (t *connections) open(p *packet) *stream {
	c := &connection{table: t, opened: p.order}
	c.use = t.byUse.PushBack(c)
	for i, r := range []route{p.route.reverse(), p.route} {
		c.streams[i] = stream{conn: c, peer: &c.streams[1-i], records: newRecords(c, r)}
		t.streams[r] = &c.streams[i]
	}
	return &c.streams[1]
}

func (t *connections) close(c *connection) {
	// The side that spoke first is most likely the caller, and calls go before replies.
	c.streams[1].finish()
	c.streams[0].finish()
	for i := range c.streams {
		s := &c.streams[i]
		delete(t.streams, s.records.route)
		if c.rpc {
			t.gaps += s.gaps
			t.stray += min(s.records.stray, 1)
		}
	}
	t.byUse.Remove(c.use)
	t.held -= c.held
}

func (t *connections) closeAll() {
	for t.byUse.Len() > 0 {
		t.close(t.byUse.Front().Value.(*connection))
	}
}
