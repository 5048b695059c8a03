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
	NumberingConsecutive Numbering = iota // one above the last
	NumberingRising                       // any above the last
)

// A Verdict says what a server must do with a numbered call.
type Verdict uint8

// The verdicts. Only with VerdictRun does the slot change.
const (
	VerdictRun        Verdict = iota + 1 // the call is new
	VerdictReplay                        // it is a copy of the last call, and gets that call's reply
	VerdictStale                         // it is a copy that nobody waits for any more
	VerdictFalseRetry                    // another call has taken its number
	VerdictMisordered                    // its number is 0, or leaves a gap that is not allowed
)

// Judge is the rule for sequence numbers. It gives the verdict on a call with the number
// seq and the hash digest.
func (last Slot) Judge(seq, digest uint64, numbering Numbering) Verdict {
	switch {
	case seq == 0:
		return VerdictMisordered
	case seq < last.Seq:
		return VerdictStale
	case seq == last.Seq && digest != last.Digest:
		return VerdictFalseRetry
	case seq == last.Seq && last.Acked:
		return VerdictStale
	case seq == last.Seq:
		return VerdictReplay
	case seq-last.Seq > 1 && numbering == NumberingConsecutive:
		return VerdictMisordered
	}
	return VerdictRun
}

// String returns the verdict in lower case, as in "false retry".
func (v Verdict) String() string {
	switch v {
	case VerdictRun:
		return "run"
	case VerdictReplay:
		return "replay"
	case VerdictStale:
		return "stale"
	case VerdictFalseRetry:
		return "false retry"
	case VerdictMisordered:
		return "misordered"
	}
	return "Verdict(" + strconv.Itoa(int(v)) + ")"
}
