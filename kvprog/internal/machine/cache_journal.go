package machine

// How the stored cache is kept. A record for each reply would cost the storage more than
// the write itself. So the cache is kept as a journal of the replies that came and went,
// and a record is a page of that journal. The journal is cut at its old end, and the
// replies there that are still wanted are written again at the new end.
//
// The pages depend only on the commands, so all replicas have the same records.

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/hapax-rpc/hapax/xdr"
)

// These decide what the pages hold, so they are part of format 2.
const (
	// PageBytes is the length at which a page is closed. The event that takes it there
	// is whole, and may have a value of any size.
	PageBytes = 2 << 10
	// journalPerLive is how many times as long as its live replies the journal may grow. A
	// shorter one would have quiet clients' replies written again more often.
	journalPerLive = 3
	// rewritesPerByte bounds what one command writes again, by what it has stored and removed.
	rewritesPerByte = 4
)

// A journal knows which page has each reply, and keeps the bytes of the open page.
type journal struct {
	closed []*page // the oldest first
	open   *page
	events xdr.Encoder // of the open page

	bytes   int // of the closed pages
	live    int // the bytes of the events whose replies are still cached
	changed int // the bytes of the replies that this command has stored and removed

	loading map[uint64]*cached // by number, until the head is loaded
	loaded  uint64             // the number of the last page that was
}

type page struct {
	bytes   int
	replies []*cached // that are still cached
}

func (p *page) add(reply *cached) {
	reply.page = p
	p.replies = append(p.replies, reply)
}

func (p *page) remove(reply *cached) {
	i := slices.Index(p.replies, reply)
	p.replies = slices.Delete(p.replies, i, i+1)
}

func (c *cached) eventBytes() int { return 4 + c.SizeXDR() }

func (m *Machine) journalStored(reply *cached) {
	m.journal.live += reply.eventBytes()
	m.journal.changed += reply.eventBytes()
	m.writeReply(reply)
}

func (m *Machine) journalRemoved(reply *cached) {
	m.journal.live -= reply.eventBytes()
	m.journal.changed += reply.eventBytes()
	reply.page.remove(reply)
	m.writeEvent(&CacheEvent{Kind: REMOVED, Number: reply.Number})
}

func (m *Machine) writeReply(reply *cached) {
	m.journal.open.add(reply)
	m.writeEvent(&CacheEvent{Kind: STORED, Reply: reply.CachedReply})
}

func (m *Machine) writeEvent(event *CacheEvent) {
	j := &m.journal
	event.EncodeXDR(&j.events)
	if j.events.Len() < PageBytes {
		return
	}
	m.usage.Cache.Pages++
	m.storage.SavePage(m.usage.Cache.Pages, j.events.Bytes())
	j.open.bytes = j.events.Len()
	j.bytes += j.open.bytes
	j.closed = append(j.closed, j.open)
	j.open = &page{replies: make([]*cached, 0, len(j.open.replies))}
	j.events.Reset(j.events.Bytes()[:0])
}

// cutJournal ends each command that has changed the cache. It drops the oldest page
// while that has no live reply, or the journal is too long for its live replies.
// A REMOVED event never goes before the reply that it names.
func (m *Machine) cutJournal() {
	j := &m.journal
	allowance := rewritesPerByte * j.changed
	j.changed = 0
	for len(j.closed) > 0 {
		oldest := j.closed[0]
		if len(oldest.replies) > 0 && (j.bytes <= journalPerLive*j.live || allowance <= 0) {
			break
		}
		m.storage.DeletePage(m.usage.Cache.Pages+1-uint64(len(j.closed)), oldest.bytes)
		j.closed[0] = nil
		j.closed = j.closed[1:]
		j.bytes -= oldest.bytes
		for _, reply := range oldest.replies {
			m.writeReply(reply)
			allowance -= reply.eventBytes()
		}
	}
	if j.live == 0 { // so that no value outlasts its reply
		j.open.replies = nil
		j.events.Reset(nil)
	}
}

// CacheHead returns the part of the cache that is in no closed page. It is good until
// the next command.
func (m *Machine) CacheHead() CacheHead {
	return CacheHead{Marks: m.usage.Cache.CacheMarks, OpenPage: m.journal.events.Bytes()}
}

var errBadJournal = errors.New("the journal of cached replies makes no sense")

// LoadPage puts back a closed page of an earlier machine. The pages come in their order.
func (m *Machine) LoadPage(number uint64, events []byte) error {
	j := &m.journal
	if number == 0 || j.loaded != 0 && number != j.loaded+1 {
		return errBadJournal
	}
	j.loaded = number
	closed := &page{bytes: len(events)}
	j.closed = append(j.closed, closed)
	j.bytes += closed.bytes
	return j.replay(closed, events)
}

// LoadCacheHead puts back the rest of the cache, after all its closed pages.
func (m *Machine) LoadCacheHead(head CacheHead) error {
	j, u := &m.journal, &m.usage.Cache
	u.CacheMarks = head.Marks
	if j.loaded != 0 && j.loaded != u.Pages || u.Now > u.Horizon {
		return errBadJournal
	}
	j.events.Reset(head.OpenPage)
	if err := j.replay(j.open, head.OpenPage); err != nil {
		return err
	}
	byNumber := func(a, b *cached) int { return cmp.Compare(a.Number, b.Number) }
	for _, reply := range slices.SortedFunc(maps.Values(j.loading), byNumber) {
		if reply.Number > u.Last || m.cache.replies.find(reply.Key) != nil {
			return errBadJournal
		}
		u.Entries++
		u.Bytes += m.cache.add(reply)
		j.live += reply.eventBytes()
	}
	j.loading = nil
	return nil
}

func (j *journal) replay(p *page, events []byte) error {
	if j.loading == nil {
		j.loading = map[uint64]*cached{}
	}
	var d xdr.Decoder
	d.Reset(events)
	for len(d.Rest()) > 0 {
		var event CacheEvent
		event.DecodeXDR(&d)
		switch {
		case d.Err() != nil:
			return d.Err()
		case event.Kind == REMOVED:
			if reply := j.loading[event.Number]; reply != nil { // or else its page is gone
				reply.page.remove(reply)
				delete(j.loading, event.Number)
			}
		case j.loading[event.Reply.Number] != nil || len(p.replies) > PageBytes:
			return errBadJournal
		default:
			reply := &cached{CachedReply: event.Reply}
			p.add(reply)
			j.loading[reply.Number] = reply
		}
	}
	return nil
}
