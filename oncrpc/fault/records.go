package fault

import (
	"io"

	"github.com/hapax-rpc/hapax/internal/wire"
)

// A handler takes a message that arrived on a link. It reports true if the message
// is to go on unchanged, and has otherwise dealt with it. With underWay set, part of
// the message may have gone on already, so it can meet no fault.
type handler func(from *link, msg []byte, underWay bool) (unchanged bool)

// A recordRelay carries one direction of a stream. A record that meets no fault
// leaves as the bytes that arrived, in the same fragments. It waits until it is
// whole only if a fault could meet it.
type recordRelay struct {
	flow     *flow
	from, to *link
	handle   handler

	boundary boundary
	splitter wire.Splitter
	begun    bool
	waiting  []byte // what has arrived of the record, marks included
	underWay bool   // it goes on as it arrives, and to.writing is held
	tooLarge bool
}

// readRecords passes on a stream until it ends, which is no error.
func (f *flow) readRecords(from, to *link, handle handler) error {
	r := recordRelay{flow: f, from: from, to: to, handle: handle, splitter: wire.Splitter{Max: f.proxy.maxRecord}}
	defer r.flush()
	buffer := make([]byte, 16<<10)
	for {
		n, readErr := from.Read(buffer)
		if err := r.take(buffer[:n]); err != nil {
			return err
		}
		if readErr == io.EOF {
			return nil
		} else if readErr != nil {
			return readErr
		}
	}
}

func (r *recordRelay) take(data []byte) error {
	for len(data) > 0 && r.flow.ctx.Err() == nil {
		if !r.begun {
			if to := r.flow.tunnelFrom(r.from); to != nil {
				to.write(data)
				return nil
			}
			r.begun = true
			if r.flow.proxy.isHarmless() {
				r.setOff()
			}
		}
		n, ended := r.boundary.advance(data)
		if err := r.takePiece(data[:n], ended); err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

// takePiece takes bytes of one record.
func (r *recordRelay) takePiece(piece []byte, ended bool) error {
	unchanged := true
	if !r.tooLarge {
		msg, _, err := r.splitter.Next(piece)
		// Marks count too, or a run of empty fragments could fill the memory.
		if err == nil && len(r.waiting)/8 > r.splitter.Max {
			err = wire.ErrRecordTooLarge
		}
		if err != nil {
			if err := r.overflow(err); err != nil {
				return err
			}
		} else if ended {
			unchanged = r.handle(r.from, msg, r.underWay)
		}
	}
	switch {
	case !unchanged:
		r.waiting = nil
	case r.underWay || ended:
		r.setOff()
		r.to.write(piece)
	default:
		r.waiting = append(r.waiting, piece...)
	}
	if ended {
		r.flush()
	}
	return nil
}

// overflow lets a record that is too large to hold pass unseen, unless the
// proxy was given a limit.
func (r *recordRelay) overflow(err error) error {
	p := r.flow.proxy
	if p.config.MaxRecord != 0 {
		p.log.Warn("resetting a connection that is not plain RPC, or whose record is too large", "from", r.from.RemoteAddr(), "error", err)
		r.waiting = nil
		r.flow.end(errReset)
		return err
	}
	p.log.Warn("a record is too large to hold, or not plain RPC: it passes unseen", "from", r.from.RemoteAddr(), "error", err)
	r.tooLarge = true
	r.setOff()
	return nil
}

// setOff sends what has arrived of the record, and lets the rest follow as it arrives.
func (r *recordRelay) setOff() {
	if !r.underWay {
		r.to.writing.Lock()
		r.underWay = true
	}
	if len(r.waiting) > 0 {
		r.to.write(r.waiting)
		r.waiting = nil
	}
}

// flush ends a record, whole or not.
func (r *recordRelay) flush() {
	if len(r.waiting) > 0 {
		r.setOff()
	}
	if r.underWay {
		r.to.writing.Unlock()
	}
	r.splitter.Reset()
	r.begun = false
	r.underWay = false
	r.tooLarge = false
}

// A boundary finds where records end, without keeping them.
type boundary struct {
	mark    [wire.MarkSize]byte
	marked  int // bytes of the mark that have arrived
	missing int // bytes of the fragment that have not
	last    bool
}

// advance returns how much of data belongs to the current record, and whether
// that is the end of it.
func (b *boundary) advance(data []byte) (n int, ended bool) {
	for n < len(data) {
		if b.marked < wire.MarkSize {
			copied := copy(b.mark[b.marked:], data[n:])
			b.marked += copied
			n += copied
			if b.marked < wire.MarkSize {
				break
			}
			b.missing, b.last = wire.ParseMark(b.mark[:])
		}
		body := min(b.missing, len(data)-n)
		b.missing -= body
		n += body
		if b.missing == 0 {
			b.marked = 0
			if b.last {
				return n, true
			}
		}
	}
	return n, false
}
