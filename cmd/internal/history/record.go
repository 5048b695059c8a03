package history

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"
	"unicode/utf8"
)

// A Recorder writes a history as it happens, on a monotonic clock that counts
// nanoseconds. It is safe for concurrent use and keeps no operation in memory.
//
//	op := r.Begin(Op{Client: 1, Kind: Append, Key: "k", Value: "x"})
//	// Make the call; set op.Result and op.Revision, or op.Status.
//	r.End(op)
type Recorder struct {
	start time.Time

	mu  sync.Mutex
	out *bufio.Writer
	enc *json.Encoder
	err error
}

// NewRecorder returns a Recorder that writes to w.
func NewRecorder(w io.Writer) *Recorder {
	r := &Recorder{start: time.Now(), out: bufio.NewWriterSize(w, 64<<10)}
	r.enc = json.NewEncoder(r.out)
	r.enc.SetEscapeHTML(false)
	return r
}

// Begin returns op with the time of its call, which must not have been sent yet.
func (r *Recorder) Begin(op Op) Op {
	op.Call = int64(time.Since(r.start))
	return op
}

// End writes op with the time of its return. Every operation that was begun
// must be ended: with StatusUnknown, if any copy of it may have run or may yet.
func (r *Recorder) End(op Op) {
	op.Return = int64(time.Since(r.start))
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return
	}
	// JSON would turn all other bytes into one character, and hide differences.
	if !utf8.ValidString(op.Key) || !utf8.ValidString(op.Value) || !utf8.ValidString(op.Result) || !utf8.ValidString(op.Verifier) {
		r.err = fmt.Errorf("a history holds only UTF-8 text, and %s does not", op.String())
		return
	}
	r.err = r.enc.Encode(op)
}

// Flush writes what is buffered, and returns the Recorder's first error.
func (r *Recorder) Flush() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		r.err = r.out.Flush()
	}
	return r.err
}
