package trace

import (
	"encoding/binary"

	"github.com/hapax-rpc/hapax/internal/wire"
)

const (
	maxRecord = 16 << 20

	// probeSize covers a record mark and a message's first three words.
	probeSize = wire.MarkSize + 12
)

// records cuts a stream into messages. Where it does not know where a record
// begins (in mid-stream, after a hole, in another protocol) it searches.
type records struct {
	conn     *connection
	route    route
	splitter wire.Splitter
	aligned  bool
	tail     []byte   // while searching: bytes in which a record may yet begin
	latest   sighting // of the newest frame in the unfinished record
	unwanted int      // bytes still to come of a record that was counted at its first hole
	stray    int
}

func newRecords(c *connection, r route) records {
	return records{conn: c, route: r, splitter: wire.Splitter{Max: maxRecord}}
}

func (r *records) held() int { return cap(r.splitter.Buffered()) + cap(r.tail) }

func (r *records) write(data []byte, seen sighting) {
	if seen.order > r.latest.order {
		r.latest = seen
	}
	passed := min(r.unwanted, len(data))
	r.unwanted -= passed
	data = data[passed:]
	start := len(r.tail) // where the segment begins in data, or -1
	t := r.conn.table
	if start > 0 {
		t.scratch = append(append(t.scratch[:0], r.tail...), data...)
		data = t.scratch
		r.tail = r.tail[:0]
	}
	for ; len(data) > 0; start = -1 {
		if !r.aligned {
			var at int
			at, r.aligned = r.search(data, start)
			data = data[at:]
			if !r.aligned {
				r.tail = append(r.tail, data...)
				return
			}
		}
		begun := r.splitter.Begun()
		if !begun && len(data) >= wire.MarkSize {
			if size, _ := wire.ParseMark(data); size > len(data) {
				r.splitter.Reuse(t.spares.take(size))
			}
		}
		record, rest, err := r.splitter.Next(data)
		switch {
		case err != nil, record == nil && !mayBeMessage(r.splitter.Buffered()):
			r.stray++
			r.lose()
			rest = data[1:]
		case record != nil && !r.emit(record, false):
			r.stray++
			r.lose()
		}
		if begun && record != nil { // so it is no part of data
			t.spares.put(record)
		}
		data = rest
	}
}

func (r *records) emit(record []byte, cut bool) bool {
	ok := r.conn.table.calls.add(&message{route: r.route, sighting: r.latest, opened: r.conn.opened, bytes: record, cut: cut})
	r.conn.rpc = r.conn.rpc || ok
	return ok
}

// skip moves past size bytes that the capture lacks, and counts the message that they
// interrupt. If its mark says where it ends, the next is found without a search.
func (r *records) skip(size int) {
	rest := r.splitter.Longest() - len(r.splitter.Buffered())
	endIsKnown := r.splitter.Longest() < maxRecord
	switch {
	case size == 0 && len(r.splitter.Buffered()) < callHeadSize: // there is nothing to count yet
	case r.aligned && endIsKnown && size <= rest:
		r.emit(r.splitter.Buffered(), true)
		r.splitter.Reset()
		r.unwanted = rest - size
	case size > 0 && size <= r.unwanted:
		r.unwanted -= size
	default:
		r.cut()
	}
}

// cut ends the message in hand here, and reports whether enough of it shows to count it.
func (r *records) cut() (counted bool) {
	if r.aligned {
		counted = r.emit(r.splitter.Buffered(), true)
	} else if len(r.tail) >= probeSize { // the start of a header, which search could not yet judge
		counted = r.emit(r.tail[wire.MarkSize:], true)
	}
	r.lose()
	return counted
}

// lose drops the message in hand and searches for the next.
func (r *records) lose() {
	r.splitter.Reset()
	r.aligned = false
	r.tail = nil
	r.unwanted = 0
}

// search returns where the first record in data begins or, failing that, from
// where data must be searched again when more has come.
func (r *records) search(data []byte, segmentStart int) (at int, found bool) {
	for ; at+probeSize <= len(data); at++ {
		// The first seven bytes that isHeader looks at are 0 or 1, so a larger
		// one rules out this place and the next six.
		if data[at+14] > 1 {
			at += 6
			continue
		}
		if !isHeader(binary.BigEndian.Uint64(data[at+8:])) {
			continue
		}
		size, last := wire.ParseMark(data[at:])
		if size > maxRecord || last && size%4 != 0 {
			continue
		}
		fragment := data[at+wire.MarkSize:]
		whole := size <= len(fragment)
		fragment = fragment[:min(size, len(fragment))]

		// XDR data is full of small numbers, so the mark of a fragment that is
		// not the last is weak evidence, and needs more to go with it.
		likely := last || at == segmentStart
		call, err := wire.ParseCall(fragment)
		if err == wire.ErrKind {
			var reply wire.Reply
			reply, err = wire.ParseReply(fragment)
			likely = likely && (err != nil || plausibleReply(&reply)) || r.conn.table.calls.awaits(r.route, reply.XID)
		} else {
			likely = likely && (err != nil || plausibleCall(&call))
		}
		if likely && (err == nil || err == wire.ErrShort && !whole) {
			return at, err == nil
		}
	}
	return at, false
}
