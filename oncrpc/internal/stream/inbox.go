// Package stream is what both ends of a connection need: records in, records out,
// and an alarm for a peer that goes quiet.
package stream

import (
	"time"

	"github.com/hapax-rpc/hapax/internal/bufpool"
	"github.com/hapax-rpc/hapax/internal/wire"
)

const (
	// ReadSize is the most that is read at once into a reader's own buffer.
	ReadSize = 32 << 10
	// long is how much of a record must arrive before it gets memory for all the rest.
	long = 16 << 10
	// minRead is the buffer of a connection that has been sending little.
	minRead = 2 << 10
)

// An Inbox cuts what is read from a connection into records. It belongs to whoever is
// reading, and holds no memory between records.
type Inbox struct {
	wire.Splitter
	granted int  // the memory that a long record has been allowed
	pooled  bool // the unfinished record is in memory from bufpool
	partial Partial
	counted int // the record's length when it last moved
}

// A Partial describes an unfinished record. It is zero if there is none.
type Partial struct {
	Memory int
	Began  time.Time
	Moved  time.Time // when 16 KiB more had last arrived: trickling bytes gains nothing
}

// Init readies the inbox for records of up to max bytes.
func (in *Inbox) Init(max int) {
	in.Max = max
	in.Grow = func(old []byte, size int) []byte {
		grown := append(bufpool.Get(size), old...)
		bufpool.Put(old)
		in.pooled = true
		return grown
	}
}

// Next is [wire.Splitter.Next]. It also reports whether the record is the caller's,
// to give to bufpool in the end. Otherwise the record is a part of data.
func (in *Inbox) Next(data []byte) (record []byte, owned bool, rest []byte, err error) {
	record, rest, err = in.Splitter.Next(data)
	if record != nil {
		owned = in.pooled
		in.pooled = false
		in.granted = 0
		in.Restart()
	}
	return record, owned, rest, err
}

func (in *Inbox) isLong() bool { return len(in.Buffered()) >= long }

// Needs returns the memory that further reads may take for a long record, or 0 if there is
// none or Grant has been called. Asking for all at once keeps half-read records from
// waiting for each other.
func (in *Inbox) Needs() int {
	if !in.isLong() || in.granted > 0 {
		return 0
	}
	return bufpool.Size(in.Longest())
}

// Grant notes that the unfinished record has been allowed n bytes.
func (in *Inbox) Grant(n int) { in.granted = n }

// Buffer returns where to read: into a long record's own memory, or else into buf.
func (in *Inbox) Buffer(buf []byte) []byte {
	if in.isLong() {
		if space := in.Space(long); space != nil {
			return space
		}
	}
	return buf
}

// Partial describes the unfinished record after a read at the given time.
func (in *Inbox) Partial(now time.Time) Partial {
	if !in.Begun() {
		return Partial{}
	}
	length := len(in.Buffered())
	if in.partial.Began.IsZero() {
		in.partial.Began = now
		in.counted = length - long
	}
	if length-in.counted >= long {
		in.partial.Moved = now
		in.counted = length
	}
	in.partial.Memory = max(cap(in.Buffered()), in.granted)
	return in.partial
}

// Restart forgets when the record began, as after a wait that was not the sender's doing.
func (in *Inbox) Restart() { in.partial.Began = time.Time{} }

// Discard frees the unfinished record.
func (in *Inbox) Discard() {
	bufpool.Put(in.Buffered())
	in.pooled = false
	in.granted = 0
	in.Reset()
}

// NextBuffer returns a blocking reader's buffer for the read after one of n bytes. The
// size follows the traffic, so that an idle connection holds little.
func NextBuffer(old []byte, n int) []byte {
	size := min(max(2*n, minRead), ReadSize)
	if size <= len(old) && len(old) <= 4*size {
		return old
	}
	bufpool.Put(old)
	buf := bufpool.Get(size)
	return buf[:cap(buf)]
}
