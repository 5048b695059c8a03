package lab

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

var stamps = experiment{name: "stamps", title: "three processes order their messages by Lamport clocks", trials: []trial{
	{scheme: None, variant: "lost", executed: 0, linearizable: true,
		perform: func(r *run) { r.converse((*client).lose) },
		why:     "B never hears A, so A's message is no cause of B's. Every cause still has a lower stamp than its effect."},
	{scheme: None, variant: "doubled", perform: converseDoubled, executed: 2, cure: "doubled-cached",
		why: "The board has A's message twice, so its history is not linearizable. But a receive takes the larger count, and a repeat changes no stamp."},
	{scheme: DRC, variant: "doubled-cached", perform: converseDoubled, executed: 1, linearizable: true,
		why: "The board's cache knows the copy by its XID, so A's message is posted once. Stamps order messages, but it takes a cache to drop a repeat."},
	{scheme: None, variant: "concurrent", perform: orderedButUnrelated, executed: 1, linearizable: true,
		why: "A cause has a lower stamp, but a lower stamp is not always a cause. Each vector is ahead of the other somewhere, which shows that neither is."},
	{scheme: None, variant: "limits", perform: clockLimits, executed: 0, linearizable: true,
		why: "Two processes with one id could make equal stamps, and a counter that wrapped would put an effect before its cause. Both are refused."},
	{scheme: None, variant: "order", executed: 1, linearizable: true,
		perform: func(r *run) { r.converse(deliver) },
		why:     "A send adds one and a receive takes the larger, so a reply is stamped above all that it answers. The process id breaks ties."},
}}

// A member is a process with a clock. Members talk by appending to one key.
type member struct {
	*client
	clock clock
}

var errIDTaken = errors.New("the process id is taken")

// enrol claims a process id with an exclusive create.
func (r *run) enrol(lane, id, board string) (*member, error) {
	c := r.client(lane, board)
	if c.do(create("id/"+id, lane, "")).Status != history.StatusOK {
		return nil, errIDTaken
	}
	return &member{c, clock{stamp: stamp{process: id}}}, nil
}

func (r *run) members() (board string, a, b, c *member) {
	board = r.usualServer("board")
	r.net.offstage(func() {
		for id, m := range []**member{&a, &b, &c} {
			var err error
			*m, err = r.enrol(string(rune('A'+id)), string(rune('A'+id)), board)
			r.check(err)
		}
	})
	return board, a, b, c
}

func deliver(c *client, post history.Op) { c.do(post) }

func (m *member) post(send func(*client, history.Op)) clock {
	m.run.check(m.clock.tick())
	m.run.net.note(m.clock.process, "stamps %v", m.clock.stamp)
	send(m.client, appendTo("k", m.clock.message()))
	return m.clock
}

// listen returns the messages on the board.
func (m *member) listen() (heard []clock) {
	for word := range strings.FieldsSeq(m.do(get("k")).Result) {
		sent, err := parseMessage(word)
		m.run.check(err)
		m.clock.merge(sent)
		heard = append(heard, sent)
	}
	return heard
}

// converse has A post by send, C post, and B hear them and reply.
func (r *run) converse(send func(*client, history.Op)) {
	_, a, b, c := r.members()
	fromA := a.post(func(c *client, post history.Op) {
		r.net.study(post.Value)
		send(c, post)
	})
	fromC := c.post(deliver)
	heard := b.listen()
	reply := b.post(deliver)
	var causes []stamp
	for _, cause := range heard {
		causes = append(causes, cause.stamp)
		r.expect(cause.compare(reply.stamp) < 0, "%v is not below its effect, %v", cause.stamp, reply.stamp)
	}
	order := join(slices.SortedFunc(slices.Values([]stamp{reply.stamp, fromC.stamp, fromA.stamp}), stamp.compare), " < ")
	r.observe("B heard %s. The order is %s.", join(causes, ", "), order)
	r.expect(order == "(1,A) < (1,C) < (2,B)", "the order is %s", order)
}

// converseDoubled has the network deliver A's message twice.
func converseDoubled(r *run) {
	r.converse(func(c *client, post history.Op) {
		r.net.study(post.Value, turn{call: []fault.Fault{{Action: fault.Duplicate}}})
		c.do(post)
		r.await("both copies", r.net.hasReplies(2))
	})
}

func orderedButUnrelated(r *run) {
	_, a, b, c := r.members()
	cause := a.post(deliver)
	b.listen()
	effect := b.post(deliver)
	bystander := c.post(func(c *client, post history.Op) {
		r.net.study(post.Value)
		c.do(post)
	})
	r.observe("%v < %v, though B never heard C and C never heard B. Their vectors are %v and %v.", bystander.stamp, effect.stamp, bystander.vector, effect.vector)
	r.expect(bystander.compare(effect.stamp) < 0, "the stamps are not in that order")
	r.expect(!bystander.vector.precedes(effect.vector) && !effect.vector.precedes(bystander.vector), "the vectors are ordered")
	r.expect(cause.vector.precedes(effect.vector), "the vectors miss a true cause")
}

func clockLimits(r *run) {
	board, a, b, _ := r.members()
	_, second := r.enrol("another A", "A", board)
	r.expect(second == errIDTaken, "a process id was used twice")

	a.clock.count = math.MaxUint64 - 1
	r.check(a.clock.tick())
	a.do(appendTo("k", a.clock.message()))
	b.listen()
	full := b.clock.tick()
	r.net.note("B", "cannot send")
	r.expect(full == errClockFull && b.clock.count == math.MaxUint64, "the counter wrapped")
	r.observe("A second process A got: %v. B heard the count 2^64-1, and its next send got: %v.", second, full)
}
