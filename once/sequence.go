package once

import "strconv"

// A Slot is what a server remembers of a series of numbered calls, which a client makes
// one at a time. The zero Slot has taken no call. Users of a [Guard] do not need this
// type. It is exported for programs whose own protocol carries the numbers.
type Slot struct {
	Seq    uint64 // the number of the last call that ran
	Digest uint64 // a hash of that call
	Acked  bool   // the client has its reply, which the server no longer keeps
}

// A Numbering says which numbers a new call may have.
type Numbering uint8

// The numberings.
const (
	Consecutive Numbering = iota // one above the last
	Rising                       // any above the last
)

// A Verdict says what a server must do with a numbered call.
type Verdict uint8

// The verdicts. Only with Run does the slot change.
const (
	Run        Verdict = iota + 1 // the call is new
	Replay                        // it is a copy of the last call, and gets that call's reply
	Stale                         // it is a copy that nobody waits for any more
	FalseRetry                    // another call has taken its number
	Misordered                    // its number is 0, or leaves a gap that is not allowed
)

// Judge is the rule for sequence numbers. It gives the verdict on a call with the number
// seq and the hash digest.
func (last Slot) Judge(seq, digest uint64, numbering Numbering) Verdict {
	switch {
	case seq == 0:
		return Misordered
	case seq < last.Seq:
		return Stale
	case seq == last.Seq && digest != last.Digest:
		return FalseRetry
	case seq == last.Seq && last.Acked:
		return Stale
	case seq == last.Seq:
		return Replay
	case seq-last.Seq > 1 && numbering == Consecutive:
		return Misordered
	}
	return Run
}

// String returns the verdict in lower case, as in "false retry".
func (v Verdict) String() string {
	if v < Run || v > Misordered {
		return "Verdict(" + strconv.Itoa(int(v)) + ")"
	}
	return [...]string{Run: "run", Replay: "replay", Stale: "stale", FalseRetry: "false retry", Misordered: "misordered"}[v]
}
