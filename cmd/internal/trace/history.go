package trace

import (
	"cmp"
	"slices"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A Verdict says what the replies to a retried call show.
type Verdict string

// The verdicts.
const (
	Harmful    Verdict = "harmful"    // it changes something, ran again, and answered differently
	Suspect    Verdict = "suspect"    // a reply is missing, and the one seen is what a second run gets
	Unjudged   Verdict = "unjudged"   // it ran again, and its effect is unknown
	Unreadable Verdict = "unreadable" // it may have run again, but its replies are encrypted or cut short
	Reread     Verdict = "read"       // its replies differ, but it changes nothing
	Refusal    Verdict = "refused"    // its replies differ only in that a copy was refused
	Equal      Verdict = "equal"      // its replies are equal
	OneReply   Verdict = "one_reply"  // there is nothing to compare
	Unanswered Verdict = "unanswered" // it got no reply
)

// verdicts has the gravest first.
var verdicts = []Verdict{Harmful, Suspect, Unjudged, Unreadable, Unanswered, Refusal, Reread, Equal, OneReply}

// A Cause is the likely reason why a call was sent again.
type Cause string

// The causes.
const (
	CallLost         Cause = "call_lost"
	ReplyLost        Cause = "reply_lost"
	Lost             Cause = "lost" // the call or its reply: the capture does not show which
	ServerSlow       Cause = "server_slow"
	TimerEarly       Cause = "timer_early"
	ConnectionBroken Cause = "connection_broke"
	CopyRefused      Cause = "refused"
	Duplicated       Cause = "duplicated"
)

const (
	maxEvents = 2 * maxPerRetry

	// No timer is this short, so a copy that comes sooner was made on the way.
	duplicateWithin = 500 * time.Microsecond

	// assumedLatency stands in until some call has shown how long the server takes.
	assumedLatency = 100 * time.Millisecond
)

// A history is what a retried call has been through. It is judged anew at each
// message, since a late reply shows that a copy was not lost after all.
type history struct {
	events    []event
	lastOrder int64     // of the latest copy, if that was on TCP
	settled   pastReply // the first reply that is no refusal
	ran       bool      // settled is set
	ranAgain  bool      // another such reply differs from it
	cut       bool      // some such reply is cut short
	refusals  int32
	verdict   Verdict
	listed    *Retry

	unrecorded      int // copies that did not fit events
	unrecordedCause Cause
}

// An event is a copy or a reply.
type event struct {
	at       int64
	cause    uint8 // of a copy after the first: its place in causes
	isReply  bool
	outcome  wellknown.Outcome
	redial   bool // it came on a new connection
	replayed bool // its comment says so
	dropped  bool // likewise
}

var causes = []Cause{"", CallLost, ReplyLost, Lost, ServerSlow, TimerEarly, ConnectionBroken, CopyRefused, Duplicated}

func newJudgements() Judgements { return Judgements{map[Verdict]int{}, map[Cause]int{}} }

// completeKeys adds the counts of 0, so that a script finds every key.
func (j Judgements) completeKeys() {
	for _, verdict := range verdicts {
		j.Verdicts[verdict] += 0
	}
	for _, cause := range causes[1:] {
		j.Causes[cause] += 0
	}
}

func newHistory(c *call, notes *comments) *history {
	h := &history{events: make([]event, 1, 4)}
	h.events[0] = event{at: c.sent.at, dropped: notes.says(c.sent.comment, oncrpc.Dropped)}
	if c.tcp {
		h.lastOrder = c.sent.order
	}
	if c.replies > 0 {
		h.addReply(&c.reply, notes)
	}
	return h
}

func (h *history) addCopy(msg *message, notes *comments) {
	redial := msg.tcp && h.lastOrder > 0 && msg.opened > h.lastOrder
	h.lastOrder = 0
	if msg.tcp {
		h.lastOrder = msg.order
	}
	h.add(event{at: msg.at, redial: redial, replayed: notes.says(msg.comment, oncrpc.Replayed), dropped: notes.says(msg.comment, oncrpc.Dropped)})
}

func (h *history) addReply(a *pastReply, notes *comments) {
	h.add(event{at: a.at, isReply: true, outcome: a.outcome, dropped: notes.says(a.comment, oncrpc.Dropped)})
	if a.outcome == wellknown.Refused {
		h.refusals++
		return
	}
	h.cut = h.cut || a.cut
	switch {
	case !h.ran:
		h.ran = true
		h.settled = *a
	case h.settled.differsFrom(a):
		h.ranAgain = true
	}
}

func (h *history) add(e event) {
	if len(h.events) < maxEvents {
		h.events = append(h.events, e)
	}
}

// judge brings the verdict and the causes up to date, and the counts of them.
func (h *history) judge(c *call, counts *Judgements) {
	verdict := h.findVerdict(c)
	recount(counts.Verdicts, h.verdict, verdict)
	h.verdict = verdict

	usual := max(c.proc.usual.quartile(), c.path.usual.quartile())
	later := c.copies // the copies from the one in hand on
	cause := ReplyLost
	for i := 1; i < len(h.events); i++ {
		if e := &h.events[i]; !e.isReply {
			later--
			cause = h.findCause(i, c.replies > later, usual)
			recount(counts.Causes, causes[e.cause], cause)
			e.cause = uint8(slices.Index(causes, cause))
		}
	}
	// Copies that did not fit the events take the cause of the last that did.
	if unrecorded := int(later) - 1; unrecorded > 0 {
		adjust(counts.Causes, h.unrecordedCause, -h.unrecorded)
		adjust(counts.Causes, cause, unrecorded)
		h.unrecorded = unrecorded
		h.unrecordedCause = cause
	}
}

func recount[K ~string](counts map[K]int, from, to K) {
	if from == to {
		return
	}
	adjust(counts, from, -1)
	adjust(counts, to, 1)
}

func adjust[K ~string](counts map[K]int, key K, by int) {
	counts[key] += by
	if counts[key] <= 0 {
		delete(counts, key)
	}
}

func (h *history) findVerdict(c *call) Verdict {
	switch {
	case h.ranAgain && c.effect == wellknown.Changes:
		return Harmful
	case h.ranAgain && c.effect == wellknown.Reads:
		return Reread
	case h.ranAgain:
		return Unjudged
	case h.isSuspect(c):
		return Suspect
	case h.isUnreadable(c):
		return Unreadable
	case c.differs:
		return Refusal
	case c.replies == 0:
		return Unanswered
	case c.replies == 1:
		return OneReply
	}
	return Equal
}

// isUnreadable finds a call whose replies could show a second run in a part that the capture hides.
func (h *history) isUnreadable(c *call) bool {
	switch {
	case c.effect == wellknown.Reads || !h.ran:
		return false
	case c.encrypted():
		return c.copies-h.refusals > 1
	}
	return h.cut && c.replies-h.refusals > 1
}

// isSuspect finds a second run as the client's side sees it, where the first reply never came.
func (h *history) isSuspect(c *call) bool {
	secondCopy := h.next(0, false)
	return c.effect == wellknown.Changes && c.slot == 0 && c.replies < c.copies &&
		h.settled.outcome == wellknown.AlreadyDone && secondCopy < len(h.events) && h.settled.at >= h.events[secondCopy].at
}

// next and previous return the place of the nearest reply, or copy, after or before i.
// If there is none, the place is just outside the events.
func (h *history) next(i int, reply bool) int {
	i++
	for i < len(h.events) && h.events[i].isReply != reply {
		i++
	}
	return i
}

func (h *history) previous(i int, reply bool) int {
	i--
	for i >= 0 && h.events[i].isReply != reply {
		i--
	}
	return i
}

// findCause explains the copy at place i. The server usually answers within usual, which is 0 if unknown.
// An earlier copy was answered if there are more replies than copies from this one on.
func (h *history) findCause(i int, earlierAnswered bool, usual time.Duration) Cause {
	since := func(from, to int) time.Duration { return time.Duration(h.events[to].at - h.events[from].at) }
	earlier := h.previous(i, false)
	wait := since(earlier, i)
	answered := h.events[i-1].isReply
	late := ServerSlow
	if wait < cmp.Or(usual+usual/2, assumedLatency) { // a timer needs a margin
		late = TimerEarly
	}
	switch {
	case answered && h.events[i-1].outcome == wellknown.Refused:
		return CopyRefused
	case h.events[i].redial:
		return ConnectionBroken
	case h.events[earlier].dropped:
		return CallLost
	case answered && h.events[i-1].dropped:
		return ReplyLost
	case wait < duplicateWithin:
		return Duplicated
	case answered && since(i-1, i) < wait/10: // the reply and the copy crossed
		return late
	case answered:
		return ReplyLost
	case earlierAnswered:
		return late
	}

	// Some copy got no reply. Either it was lost, or the server ignored it while it worked on
	// the first. If the reply came right behind a copy, it was that copy's.
	reply := h.next(i, true)
	if reply == len(h.events) {
		return Lost
	}
	prompt := wait / 4
	if usual > 0 {
		prompt = 4*usual + time.Millisecond
	}
	last := h.previous(reply, false)
	switch {
	case wait < usual, since(last, reply) > prompt:
		return late
	case last == i && (h.events[i].replayed || h.verdict == Suspect):
		return ReplyLost
	}
	return Lost
}

// causes returns the cause of each copy, and "" for the first.
func (h *history) causes() (list []Cause) {
	for _, e := range h.events {
		if !e.isReply {
			list = append(list, causes[e.cause])
		}
	}
	return list
}

// recent holds the latest few latencies.
type recent struct {
	latencies [9]time.Duration
	added     int
}

func (r *recent) add(latency time.Duration) {
	r.latencies[r.added%len(r.latencies)] = max(latency, 1)
	r.added++
}

// quartile returns the lower quartile, which a spell of slow calls leaves as it is.
func (r recent) quartile() time.Duration {
	known := r.latencies[:min(r.added, len(r.latencies))]
	slices.Sort(known)
	return r.latencies[len(known)/4]
}
