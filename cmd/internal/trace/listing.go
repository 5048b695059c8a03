package trace

import (
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"github.com/hapax-rpc/hapax/internal/wire"
)

// Limits on what is listed. The counts go on past them.
const (
	maxListed   = 5000 // retried calls; as many again whose replies differ; as many possible retries
	maxPerRetry = 16   // copies, and replies
	maxMessages = 50_000
)

// A listing gathers the details of the calls that were retried.
type listing struct {
	describer
	retried  []*Retry
	possible []possible
	messages int
	unlisted bool
	every    io.Writer // gets a line for each message, if not nil
}

type possible struct {
	Request
	client netip.Addr
	calls  [2]*call
}

// open begins the Retry of c with what was seen before it became one.
func (l *listing) open(c *call, toServer route, xid uint32, limit int) {
	if len(l.retried) >= limit {
		l.unlisted = true
		return
	}
	client := toServer.from.Addr()
	c.retry = &Retry{
		Request: Request{Name: c.proc.Name, XID: xid, Server: toServer.to},
		Calls:   []Message{l.firstCopy(c, client)}, Replies: []Message{},
	}
	if c.replies > 0 {
		c.retry.Replies = append(c.retry.Replies, l.firstReply(c, client))
	}
	l.retried = append(l.retried, c.retry)
}

// room reports whether list may grow. The first sign of a second run always may.
func (l *listing) room(list []Message, vital bool) bool {
	if !vital && (len(list) >= maxPerRetry || l.messages >= maxMessages) {
		return false
	}
	l.messages++
	return true
}

func (l *listing) addCopy(c *call, msg *message, h *wire.Call) {
	if c.retry == nil {
		l.open(c, msg.route, h.XID, maxListed)
	}
	if r := c.retry; r != nil {
		r.Copies, r.Answers = int(c.copies), int(c.replies)
		if len(r.Calls) == 1 && r.Arguments == nil {
			r.Arguments = l.arguments(c.proc, h)
		}
		if l.room(r.Calls, false) {
			r.Calls = append(r.Calls, l.message(msg.sighting, msg.tcp, msg.from))
		}
	}
}

func (l *listing) addReply(c *call, msg *message, h *wire.Reply, differs bool) {
	if c.retry == nil && differs {
		l.open(c, msg.reverse(), h.XID, 2*maxListed)
	}
	if r := c.retry; r != nil {
		r.Copies, r.Answers = int(c.copies), int(c.replies)
		if l.room(r.Replies, differs && !r.RepliesDiffer) {
			m := l.reply(c, l.message(msg.sighting, msg.tcp, msg.to), h)
			m.Differs = differs
			r.Replies = append(r.Replies, m)
		}
		r.RepliesDiffer = r.RepliesDiffer || differs
	}
}

func (l *listing) addPossible(earlier, later *call, msg *message, h *wire.Call) {
	if len(l.possible) >= maxListed {
		l.unlisted = true
		return
	}
	request := Request{later.proc.Name, h.XID, msg.to, l.arguments(later.proc, h)}
	l.possible = append(l.possible, possible{request, msg.from.Addr(), [2]*call{earlier, later}})
}

func (l *listing) fill(report *Report) {
	report.Retried = append([]*Retry{}, l.retried...)
	slices.SortStableFunc(report.Retried, func(a, b *Retry) int { return cmp.Compare(a.Calls[0].Frame, b.Calls[0].Frame) })
	report.Possible = make([]PossibleRetry, len(l.possible))
	for i, p := range l.possible {
		r := PossibleRetry{Request: p.Request, Replies: []Message{}}
		for _, c := range p.calls {
			r.Calls = append(r.Calls, l.firstCopy(c, p.client))
			if c.replies > 0 {
				r.Replies = append(r.Replies, l.firstReply(c, p.client))
			}
		}
		if len(r.Replies) == 2 && p.calls[0].reply.differsFrom(&p.calls[1].reply) {
			r.RepliesDiffer, r.Replies[1].Differs = true, true
		}
		report.Possible[i] = r
	}
}

func (l *listing) showCall(proc *procedure, msg *message, h *wire.Call) {
	if l.every != nil {
		m := l.message(msg.sighting, msg.tcp, msg.from)
		l.show(m, ">", msg.to, h.XID, "call  "+proc.Name.String()+argumentsText(decodeArguments(proc, h))+detail(m))
	}
}

func (l *listing) showReply(c *call, msg *message, h *wire.Reply) {
	if l.every != nil {
		m, name := l.message(msg.sighting, msg.tcp, msg.to), "(no call)"
		m.Status = status(h)
		if c != nil {
			m.Result, name = decodeResult(c, h), c.proc.Name.String()
		}
		l.show(m, "<", msg.from, h.XID, "reply "+name+detail(m))
	}
}

func (l *listing) show(m Message, arrow string, server netip.AddrPort, xid uint32, text string) {
	fmt.Fprintf(l.every, "%6d %10.6f %s %s %s %s 0x%08x %s\n", m.Frame, m.Time, m.Transport, m.Client, arrow, server, xid, text)
}
