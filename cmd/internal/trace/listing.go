package trace

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
)

// Limits on what is listed. The counts go on past them.
const (
	maxListed   = 5000 // retried calls; as many again whose replies differ, that are harmful, and that are possible retries
	maxPerRetry = 16   // copies, and replies
	maxMessages = 50_000
	maxSlowest  = 10
	maxChecked  = 200 // messages of each procedure that are tried against the spec, listed or not
)

// A listing gathers the details of the calls that were retried or slow.
type listing struct {
	describer
	retried  []*call
	possible []possible
	slowest  []slow // the slowest first
	misfits  []string
	messages int
	unlisted bool
	each     func(*Line)
}

type possible struct {
	Request
	calls [2]*call
}

type slow struct {
	call    *call
	latency time.Duration
	args    []byte
}

func (l *listing) addCall(c *call, msg *message, r *request) {
	if c.proc.spec != nil || c.proc.rules.ReadsArguments() || c.enveloped {
		c.args = l.journal.keep(r.body, maxKeptArgs)
	}
	if c.proc.needsCheck() {
		l.noteMisfit(c.proc, "arguments", l.firstCopy(c), r.details(true).Misfit)
	}
	l.showCall(c, msg, r)
}

func (p *procedure) needsCheck() bool { return p.spec != nil && !p.misfit && p.checked < maxChecked }

func (l *listing) noteMisfit(proc *procedure, part string, m Message, misfit string) {
	proc.checked++
	if misfit != "" {
		proc.misfit = true
		l.misfits = append(l.misfits, fmt.Sprintf("the %s of %s in %s do not fit the spec %s", part, proc.Name, m.place(), misfit))
	}
}

// open begins the Retry of c with what was seen before it became one, if there is space.
// The gravest verdicts have space of their own.
func (l *listing) open(c *call, r func() *request, earlierReplies int32) *Retry {
	h := c.history
	if h.listed != nil {
		return h.listed
	}
	limit := maxListed
	switch {
	case h.verdict == Harmful:
		limit *= 3
	case c.differs, h.verdict == Suspect:
		limit *= 2
	}
	if len(l.retried) >= limit {
		l.unlisted = true
		return nil
	}
	h.listed = &Retry{Request: l.request(c, r()), Calls: []Message{l.firstCopy(c)}, Replies: []Message{}}
	if earlierReplies > 0 {
		h.listed.Replies = append(h.listed.Replies, l.firstReply(c))
	}
	l.retried = append(l.retried, c)
	return h.listed
}

// mayGrow reports whether list may take another message. A vital one always may.
func (l *listing) mayGrow(list []Message, vital bool) bool {
	if !vital && (len(list) >= maxPerRetry || l.messages >= maxMessages) {
		return false
	}
	l.messages++
	return true
}

func (l *listing) addCopy(c *call, msg *message, r *request) {
	retry := l.open(c, func() *request { return r }, c.replies)
	if retry != nil && l.mayGrow(retry.Calls, false) {
		retry.Calls = append(retry.Calls, l.message(msg.sighting, msg.route, r.xid))
	}
}

// listAgain gives a new whole its own copy of what is listed of its first part.
func (l *listing) listAgain(whole *call) {
	h := whole.history
	if h.listed == nil || len(l.retried) >= maxListed || l.messages >= maxMessages {
		h.listed = nil
		return
	}
	retry := *h.listed
	retry.Calls = slices.Clone(retry.Calls)
	retry.Replies = slices.Clone(retry.Replies)
	h.listed = &retry
	l.messages += len(retry.Calls) + len(retry.Replies)
	l.retried = append(l.retried, whole)
}

// checkReply shows a reply, and tries it against the spec, if either is wanted.
func (l *listing) checkReply(c *call, msg *message, r *response, differs bool) {
	if l.each == nil && !c.proc.needsCheck() {
		return
	}
	m := l.message(msg.sighting, msg.reverse(), r.header.XID)
	m.Differs = differs
	m.describe(c.proc, r, true)
	if c.proc.needsCheck() {
		l.noteMisfit(c.proc, "results", m, m.Misfit)
	}
	l.showReply(c, m, time.Duration(msg.at-c.sent.at))
}

func (l *listing) addReply(c *call, msg *message, r *response, a *pastReply, differs bool) {
	retry := l.open(c, func() *request { return recall(c, l.journal.get(c.args)) }, c.replies-1)
	if retry == nil {
		return
	}
	firstSign := differs && !retry.RepliesDiffer || c.history.verdict == Harmful && retry.Verdict != Harmful
	if l.mayGrow(retry.Replies, firstSign) {
		m := l.message(msg.sighting, msg.reverse(), r.header.XID)
		m.Differs = differs
		m.compared = *a
		l.addResponse(&m, c.proc, r)
		retry.Replies = append(retry.Replies, m)
	}
	retry.RepliesDiffer = c.differs
	retry.Verdict = c.history.verdict
}

func (l *listing) addPossible(earlier, later *call, r *request) {
	if earlier.hidden {
		return
	}
	if len(l.possible) >= maxListed {
		l.unlisted = true
		return
	}
	l.possible = append(l.possible, possible{l.request(later, r), [2]*call{earlier, later}})
}

func (l *listing) offerSlow(c *call, latency time.Duration) {
	at := len(l.slowest)
	for at > 0 && latency > l.slowest[at-1].latency {
		at--
	}
	if at < maxSlowest {
		c.shared = true
		l.slowest = slices.Insert(l.slowest, at, slow{c, latency, bytes.Clone(l.journal.get(c.args))})
		l.slowest = l.slowest[:min(len(l.slowest), maxSlowest)]
	}
}

func (l *listing) fill(report *Report) {
	slices.SortStableFunc(l.retried, func(a, b *call) int { return cmp.Compare(a.sent.order, b.sent.order) })
	report.Retried = []*Retry{}
	report.Reissued = []*Retry{}
	for _, c := range l.retried {
		if c.isWhole {
			report.Reissued = append(report.Reissued, c.finishRetry())
		} else {
			report.Retried = append(report.Retried, c.finishRetry())
		}
	}
	report.Possible = []PossibleRetry{}
	for _, p := range l.possible {
		report.Possible = append(report.Possible, l.finishPossible(p))
	}
	report.Slowest = []SlowCall{}
	for _, s := range l.slowest {
		c := s.call
		request := Request{c.proc.Name, c.xid, c.path.server, recall(c, s.args).details(true)}
		report.Slowest = append(report.Slowest, SlowCall{request, s.latency.Microseconds(), int(c.copies), l.firstCopy(c)})
	}
}

func (c *call) finishRetry() *Retry {
	r := c.history.listed
	r.Partial = c.whole != nil
	r.Copies = int(c.copies)
	r.Answers = int(c.replies)
	r.Verdict = c.history.verdict
	causes := c.history.causes()
	r.Cause = Duplicated // if it has two replies and one copy, beyond the point of capture
	if len(causes) > 1 {
		r.Cause = causes[1]
	}
	for i := range min(len(causes), len(r.Calls)) {
		r.Calls[i].Cause = causes[i]
	}
	return r
}

func (l *listing) finishPossible(p possible) PossibleRetry {
	r := PossibleRetry{Request: p.Request, Replies: []Message{}}
	for _, c := range p.calls {
		r.Calls = append(r.Calls, l.firstCopy(c))
		if c.replies > 0 {
			r.Replies = append(r.Replies, l.firstReply(c))
		}
	}
	if len(r.Replies) == 2 && p.calls[0].reply.differsFrom(&p.calls[1].reply) {
		r.RepliesDiffer = true
		r.Replies[1].Differs = true
	}
	return r
}

func (l *listing) showCall(c *call, msg *message, r *request) {
	if l.each == nil {
		return
	}
	d := r.details(true)
	line := &Line{
		Type: "call", Message: l.message(msg.sighting, msg.route, r.xid), Name: &r.proc.Name,
		Retransmission: c.copies > 1, Reissue: c.copies == 1 && c.whole != nil,
		Operations: d.Operations, Names: d.Names, Slot: d.Slot, Encrypted: d.Encrypted, Arguments: d.Arguments,
	}
	line.Misfit = d.Misfit
	l.each(line)
}

func (l *listing) showReply(c *call, m Message, latency time.Duration) {
	if l.each != nil {
		micros := max(0, latency.Microseconds())
		l.each(&Line{Type: "reply", Message: m, Name: &c.proc.Name, Encrypted: c.encrypted(), Latency: &micros, CallFrame: int(c.sent.frame)})
	}
}

func (l *listing) showOrphan(msg *message, h *wire.Reply) {
	if l.each != nil {
		m := l.message(msg.sighting, msg.reverse(), h.XID)
		m.Status = status(h)
		l.each(&Line{Type: "reply", Message: m})
	}
}
