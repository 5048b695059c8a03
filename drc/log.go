package drc

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"github.com/hapax-rpc/hapax/internal/bufpool"
)

// A log holds one client's replies in the order of their last use. A reply is appended
// when it is stored, and again when it is replayed, which leaves a dead entry behind.
// Replies expire and are evicted from the old end. So a new call touches only memory
// that the call before it touched.
//
// A position is the number of entries that were appended before an entry. The entry at
// head is never dead. The zero log is empty.
type log struct {
	head, tail     uint64 // the oldest entry's position, and the next one's
	live           int    // the entries that are not dead
	oldest, newest tick   // the uses of the entries at either end; a TTL apart at most

	pages     ring[page]
	pageShift uint8 // a page has 1<<pageShift entries

	long      ring[reply] // the replies that do not fit their entries, in the same order
	longBytes int

	finder
}

// A page is a run of entries. They hold no pointers, so the garbage collector never
// looks at them, however many there are.
type page struct {
	entries []entry
	xids    span // of this page and all before it; set when the page is full
}

// An entry is one call. It takes 32 bytes.
type entry struct {
	digest uint64
	xid    uint32
	stamp  uint32               // the low tickBits of its last use, and then its kind
	reply  [4 * shortWords]byte // a short reply, or a long one's number in log.long
}

// An entry's kind is the number of words in its short reply, or else long or dead.
const (
	shortWords = 4
	long       = 5
	dead       = 6

	kindBits  = 32 - tickBits
	entrySize = int(unsafe.Sizeof(entry{}))
)

func (e *entry) kind() uint32 { return e.stamp % (1 << kindBits) }

func (e *entry) key() key { return key{e.digest, e.xid} }

func (e *entry) longNumber() uint64 { return binary.LittleEndian.Uint64(e.reply[:]) }

func (l *log) pageSize() uint64 { return 1 << l.pageShift }

func (l *log) at(position uint64) *entry {
	return &l.pages.at(position >> l.pageShift).entries[position&(l.pageSize()-1)]
}

// usedAt restores the bits of an entry's last use that its stamp leaves out.
func (l *log) usedAt(position uint64) tick {
	low := tick(l.at(position).stamp >> kindBits)
	return l.newest - (l.newest-low)&(1<<tickBits-1)
}

func (l *log) replyOf(e *entry) reply {
	if e.kind() == long {
		return *l.long.at(e.longNumber())
	}
	return reply{results: e.reply[:4*e.kind()]}
}

// bytes returns the memory that the log has taken.
func (l *log) bytes() int {
	entries := l.pages.len() << l.pageShift
	return entries*entrySize + l.pages.bytes() + l.long.bytes() + l.longBytes + l.index.bytes()
}

// add stores a reply. If it is not short, the log takes over its buffer. The caller
// has expired the entries that are a TTL old.
func (l *log) add(k key, r *reply, now tick) {
	if l.live == 0 {
		l.reset(1, k.xid, now)
	}
	l.append(k, r, now)
	if l.tail&(l.pageSize()-1) == 0 {
		l.tidy()
	}
}

// renew makes an entry the most recently used, and returns its reply.
func (l *log) renew(position uint64, now tick) reply {
	e := l.at(position)
	l.append(e.key(), new(l.replyOf(e)), now)
	l.take(position)
	l.tidy()
	return l.replyOf(l.at(l.tail - 1))
}

// reset makes an empty log ready for about so many entries, of which the first is known.
func (l *log) reset(entries int, xid uint32, used tick) {
	*l = log{oldest: used, newest: used, pageShift: pageShiftFor(entries), finder: finder{base: xid}}
}

// pageShiftFor keeps pages to a quarter of the entries and to 4 KiB, so that a client
// with few replies takes little memory, and loses few of them at a time.
func pageShiftFor(entries int) uint8 {
	return uint8(min(max(bits.Len(uint(entries/8)), 1), 7))
}

func (l *log) append(k key, r *reply, now tick) {
	if l.tail&(l.pageSize()-1) == 0 {
		l.addPage()
	}
	e := l.at(l.tail)
	kind := uint32(long)
	if r.isShort() {
		kind = uint32(copy(e.reply[:], r.results) / 4)
	} else {
		binary.LittleEndian.PutUint64(e.reply[:], l.long.next)
		l.long.push(*r)
		l.longBytes += cap(r.results)
	}
	l.newest = max(l.newest, now) // calls bring the time from their several readers
	e.digest = k.digest
	e.xid = k.xid
	e.stamp = uint32(l.newest)<<kindBits | kind
	l.tail++
	l.live++

	l.xids.add(l.offsetOf(k.xid))
	if l.index != nil {
		l.indexNewest(k.xid)
	}
}

func (l *log) addPage() {
	if l.pages.len() > 0 {
		l.pages.at(l.pages.next - 1).xids = l.xids
	}
	memory := bufpool.Get(entrySize << l.pageShift)
	entries := unsafe.Slice((*entry)(unsafe.Pointer(unsafe.SliceData(memory))), l.pageSize())
	clear(entries) // fetches the page into the CPU's cache at once, and not a line for each call
	l.pages.push(page{entries: entries})
}

func (l *log) freeOldestPage() {
	entries := l.pages.pop().entries
	bufpool.Put(unsafe.Slice((*byte)(unsafe.Pointer(&entries[0])), len(entries)*entrySize))
}

// expire removes the entries that were last used before the horizon.
func (l *log) expire(horizon tick) {
	if l.oldest < horizon {
		l.removeBefore(horizon)
	}
}

func (l *log) removeBefore(horizon tick) {
	for l.live > 0 && l.oldest < horizon {
		l.remove(l.head)
	}
	l.tidy()
}

// evict removes the oldest entry, and up to most-1 others that must go too before any
// memory is freed. It returns the last use of the newest of them.
func (l *log) evict(most int) (used tick) {
	hasDead := l.tail-l.head > uint64(l.live)
	if !hasDead && l.long.len() == 0 {
		restOfPage := l.pageSize() - l.head&(l.pageSize()-1)
		others := min(int(restOfPage), most) - 1
		l.head += uint64(others)
		l.live -= others
	}
	used = l.usedAt(l.head)
	l.remove(l.head)
	l.tidy()
	return used
}

// remove forgets an entry.
func (l *log) remove(position uint64) {
	if buffer := l.take(position); buffer != nil {
		bufpool.Put(buffer)
	}
}

// take marks an entry dead, and returns its long reply's buffer if it has one.
func (l *log) take(position uint64) (buffer []byte) {
	e := l.at(position)
	if e.kind() == long {
		buffer = l.takeLong(e.longNumber())
	}
	e.stamp = dead
	l.live--

	for l.head < l.tail && l.at(l.head).kind() == dead {
		l.head++
	}
	if l.live == 0 {
		for l.pages.len() > 0 {
			l.freeOldestPage()
		}
		*l = log{}
		return buffer
	}
	for l.pages.first < l.head>>l.pageShift {
		l.freeOldestPage()
	}
	l.oldest = l.usedAt(l.head)
	return buffer
}

func (l *log) takeLong(number uint64) []byte {
	buffer := l.long.at(number).results
	*l.long.at(number) = reply{}
	l.longBytes -= cap(buffer)
	for l.long.len() > 0 {
		if oldest := l.long.at(l.long.first); oldest.results != nil || oldest.err != nil {
			break
		}
		l.long.pop()
	}
	return buffer
}

// tidy rewrites the log if it is mostly dead, if its pages no longer suit its length, or
// if its index is of no more use. Each takes about as many calls to come about as the
// rewriting moves entries. Positions do not survive it.
func (l *log) tidy() {
	if l.live == 0 {
		return
	}
	deadEntries := int(l.tail-l.head) - l.live
	shift := pageShiftFor(l.live)
	if deadEntries > l.live+32 || shift > l.pageShift || shift+1 < l.pageShift || l.index.isNeedless(l.live) {
		l.rewrite()
	}
}

func (l *log) rewrite() {
	old := *l
	l.reset(old.live, old.at(old.head).xid, old.oldest)
	for old.live > 0 {
		e := old.at(old.head)
		l.append(e.key(), new(old.replyOf(e)), old.oldest)
		old.take(old.head)
	}
}
