package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// MarkSize is the length of the mark before each fragment of a record (§11).
const MarkSize = 4

const (
	lastFragment = 1 << 31
	xidSize      = 4
)

// ErrRecordTooLarge is wrapped by the error of a Splitter whose limit is passed.
var ErrRecordTooLarge = errors.New("record is too large")

// AppendRecord appends msg to dst as a record of one fragment, which is all that
// libtirpc can read in its non-blocking mode.
func AppendRecord(dst, msg []byte) []byte {
	return append(AppendMark(dst, len(msg)), msg...)
}

// AppendMark appends what stands before such a record of length bytes.
func AppendMark(dst []byte, length int) []byte {
	return binary.BigEndian.AppendUint32(dst, lastFragment|uint32(length))
}

// ParseMark decodes the first MarkSize bytes of b.
func ParseMark(b []byte) (length int, last bool) {
	mark := binary.BigEndian.Uint32(b)
	return int(mark &^ lastFragment), mark&lastFragment != 0
}

// A Splitter cuts a stream into records, however the stream arrives and however
// its records are fragmented. Its memory grows with the bytes that it is given,
// never with the length that a mark announces.
type Splitter struct {
	Max int // the most bytes in a record, over all its fragments

	// Grow, unless it is nil, replaces the memory of the unfinished record. It returns
	// a copy of old with a capacity of size bytes or more.
	Grow func(old []byte, size int) []byte

	mark    [MarkSize]byte
	marked  int  // bytes of mark that have arrived
	missing int  // bytes of the current fragment that have not
	last    bool // the current fragment ends the record
	begun   bool
	skip    bool // only the XID of this record is kept
	record  []byte
}

// Next consumes data up to the end of the next record, and returns that record
// and the rest of data. If data runs out first, it returns a nil record and keeps
// what it has read. A record may be a part of data; if it is not, it is the
// caller's to keep. After an error, rest is what follows the mark at fault, and
// the stream cannot be read further, unless [Splitter.Skip] is called.
func (s *Splitter) Next(data []byte) (record, rest []byte, err error) {
	if !s.begun && len(data) >= MarkSize {
		n, last := ParseMark(data)
		if body := data[MarkSize:]; last && n <= len(body) && n <= s.Max {
			return body[:n:n], body[n:], nil
		}
	}
	for len(data) > 0 {
		s.begun = true
		if s.marked < MarkSize {
			n := copy(s.mark[s.marked:], data)
			data = data[n:]
			s.marked += n
			if s.marked < MarkSize {
				break
			}
			s.missing, s.last = ParseMark(s.mark[:])
			if s.missing > s.Max-len(s.record) && !s.skip {
				size := int64(len(s.record)) + int64(s.missing)
				return nil, data, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrRecordTooLarge, size, s.Max)
			}
		}
		n := min(s.missing, len(data))
		s.keep(data[:n])
		data = data[n:]
		s.missing -= n
		if s.missing > 0 {
			break
		}
		s.marked = 0
		if s.last {
			record = s.record
			if record == nil {
				record = []byte{}
			}
			s.Reset()
			return record, data, nil
		}
	}
	return nil, nil, nil
}

// keep adds b to the record. Doubling keeps the copying linear, and the end of
// the record, where it is known, keeps the last step from overshooting.
func (s *Splitter) keep(b []byte) {
	if s.skip {
		b = b[:min(len(b), xidSize-len(s.record))]
	}
	if len(b) == 0 {
		return
	}
	at := len(s.record)
	need := at + len(b)
	if need > cap(s.record) {
		s.grow(max(need, min(2*need, s.Longest())))
	}
	s.record = s.record[:need]
	if &s.record[at] != &b[0] { // or it was read into place
		copy(s.record[at:], b)
	}
}

func (s *Splitter) grow(size int) {
	if s.Grow != nil {
		s.record = s.Grow(s.record, size)
	} else {
		s.record = append(make([]byte, 0, size), s.record...)
	}
}

// Longest returns the most bytes that the unfinished record can come to.
func (s *Splitter) Longest() int {
	if s.last && s.marked == MarkSize {
		return len(s.record) + s.missing
	}
	return s.Max
}

// Space returns the place where the rest of the current fragment belongs, if that is at
// least n bytes. What is read into it and then given to Next is not copied.
func (s *Splitter) Space(n int) []byte {
	if s.marked < MarkSize || s.missing < n || s.skip {
		return nil
	}
	end := len(s.record) + s.missing
	if end > cap(s.record) {
		s.grow(max(end, min(2*len(s.record), s.Longest())))
	}
	return s.record[len(s.record):end]
}

// Skip lets the stream be read on after a record that is too large. That record is cut
// short after its XID.
func (s *Splitter) Skip() {
	s.skip = true
	s.record = s.record[:min(len(s.record), xidSize)]
}

// Begun reports whether s is in the middle of a record.
func (s *Splitter) Begun() bool { return s.begun }

// Buffered returns what has arrived of the unfinished record, without its marks.
// The capacity of the slice is the memory that s holds.
func (s *Splitter) Buffered() []byte { return s.record }

// Reuse offers b, which the caller is done with, as memory for the next record that
// has to be copied.
func (s *Splitter) Reuse(b []byte) {
	if len(s.record) == 0 && cap(b) > cap(s.record) {
		s.record = b[:0]
	}
}

// Reset drops the unfinished record. The next byte must begin a new one.
func (s *Splitter) Reset() { *s = Splitter{Max: s.Max, Grow: s.Grow} }
