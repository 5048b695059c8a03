package trace

import (
	"encoding/binary"
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
)

// A Report is what a capture holds. Its JSON form is that of `hapax trace --json`.
type Report struct {
	Calls           int `json:"calls"`           // messages, copies included
	Replies         int `json:"replies"`         // messages, copies included
	Retransmissions int `json:"retransmissions"` // copies of a call after the first
	Differing       int `json:"differing"`       // distinct calls whose replies differ
	Unanswered      int `json:"unanswered"`      // distinct calls with no reply
	Orphans         int `json:"orphans"`         // replies with no call
	Gaps            int `json:"gaps"`            // holes in RPC streams
	Harmful         int `json:"harmful"`         // distinct calls that change something, ran again, and answered differently
	Reissues        int `json:"reissues"`        // calls that are new to RPC, but have the slot of an earlier one
	Echoes          int `json:"echoes"`          // packets that were seen again on another interface

	Judgements

	Frames     int             `json:"frames"`
	Procedures []Row           `json:"procedures"`
	Clients    []Client        `json:"clients"`
	Slowest    []SlowCall      `json:"slowest"`
	Retried    []*Retry        `json:"retried"`
	Reissued   []*Retry        `json:"reissued"` // each with the messages of all its reissues
	Possible   []PossibleRetry `json:"possible_retries"`
	Warnings   []string        `json:"warnings"`

	timeline timeline
	began    int64
	filtered bool
}

// Judgements count the verdicts and the causes. Here a call and its reissues are one call.
type Judgements struct {
	Verdicts map[Verdict]int `json:"verdicts"` // of distinct calls
	Causes   map[Cause]int   `json:"causes"`   // of retransmissions and reissues
}

// A Name says which procedure is meant. The texts are empty where unknown.
type Name struct {
	Program       uint32 `json:"program"`
	Version       uint32 `json:"version"`
	Procedure     uint32 `json:"procedure"`
	ProgramName   string `json:"program_name,omitempty"`
	ProcedureName string `json:"procedure_name,omitempty"`
}

// A Row sums up the calls of one procedure.
type Row struct {
	Name
	Numbers
	Failures map[string]int `json:"failures,omitempty"` // replies that are no success, by status
}

// A Client sums up the calls from one host.
type Client struct {
	Host string `json:"host"`
	Numbers
}

// Numbers are what the rows of both tables hold.
type Numbers struct {
	Calls           int      `json:"calls"`
	Retransmissions int      `json:"retransmissions"`
	Reissues        int      `json:"reissues"`
	Unanswered      int      `json:"unanswered"`
	Latency         *Latency `json:"latency_us,omitempty"`
	Unretried       *Latency `json:"unretried_latency_us,omitempty"` // of calls answered before any retry
}

// Latency is the time in microseconds from a call's first copy to its first reply.
type Latency struct {
	P50 int64 `json:"p50"`
	P90 int64 `json:"p90"`
	P99 int64 `json:"p99"`
	Max int64 `json:"max"`
}

// A Request is what the copies of a call have in common.
type Request struct {
	Name
	XID    uint32         `json:"xid"`
	Server netip.AddrPort `json:"server"`
	Details
}

// Details are what the arguments of a call show.
type Details struct {
	Arguments  []json.RawMessage `json:"arguments,omitempty"`
	Operations []string          `json:"operations,omitempty"`
	Names      Names             `json:"names,omitempty"`
	Slot       *Slot             `json:"slot,omitempty"`
	Encrypted  bool              `json:"encrypted,omitempty"`
	Misfit     string            `json:"misfit,omitempty"` // where the arguments do not fit the spec
}

// Names are those of files, or keys. They may hold any bytes.
type Names []string

var nameType = &idl.Type{Kind: idl.String, Len: idl.Value{N: maxName}}

// MarshalJSON writes each name as a decoded string is written, which loses no byte and steers no terminal.
func (names Names) MarshalJSON() ([]byte, error) {
	var values []json.RawMessage
	for _, name := range names {
		padding := make([]byte, -len(name)&3)
		encoded := slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(name))), []byte(name), padding)
		value, _, _ := decodeValues([]*idl.Type{nameType}, encoded)
		values = append(values, value...)
	}
	return json.Marshal(values)
}

// A Slot is the identity that a session or a clerk gives to a call.
type Slot struct {
	Kind     string `json:"kind"`
	Session  string `json:"session"` // in hexadecimal
	Number   uint32 `json:"number"`
	Sequence uint64 `json:"sequence"`
}

// A SlowCall is one of the calls that waited longest for a reply.
type SlowCall struct {
	Request
	Latency int64   `json:"latency_us"`
	Copies  int     `json:"copies"`
	Call    Message `json:"call"` // the first copy
}

// A Retry is a call that was sent more than once, or got replies that differ.
// Its lists may be shorter than its counts.
type Retry struct {
	Request
	Verdict       Verdict   `json:"verdict"`
	Cause         Cause     `json:"cause"`             // of the first retry
	Partial       bool      `json:"partial,omitempty"` // an entry of Reissued has these messages and more
	Copies        int       `json:"copies"`
	Answers       int       `json:"answers"`
	RepliesDiffer bool      `json:"replies_differ"`
	Calls         []Message `json:"calls"`
	Replies       []Message `json:"replies"`
}

// A PossibleRetry is two calls that differ only in the client's port or
// transport. They may as well come from two clients, so both count as first copies.
type PossibleRetry struct {
	Request
	RepliesDiffer bool      `json:"replies_differ"`
	Calls         []Message `json:"calls"`
	Replies       []Message `json:"replies"`
}

// A Message is one copy of a call, or one reply.
type Message struct {
	File          string          `json:"file,omitempty"` // if there are several
	Frame         int             `json:"frame"`
	Time          float64         `json:"time"` // seconds since the first frame
	Transport     string          `json:"transport"`
	Client        netip.AddrPort  `json:"client"`
	Server        netip.AddrPort  `json:"server"`
	XID           uint32          `json:"xid"`
	Comment       string          `json:"comment,omitempty"` // the packet's, in a pcapng file
	Cause         Cause           `json:"cause,omitempty"`   // of a retry
	Status        string          `json:"status,omitempty"`  // RPC's
	ProgramStatus string          `json:"program_status,omitempty"`
	Result        json.RawMessage `json:"result,omitempty"`
	Misfit        string          `json:"misfit,omitempty"`  // where the message does not fit the spec
	Differs       bool            `json:"differs,omitempty"` // from the first reply

	order    int64
	outcome  wellknown.Outcome
	compared pastReply // of a reply
}

// A Line is a message by itself. Its JSON form is that of `hapax trace --messages --json`.
type Line struct {
	Type string `json:"type"` // "call" or "reply"
	Message
	*Name                            // nil in a reply with no call
	Arguments      []json.RawMessage `json:"arguments,omitempty"`
	Operations     []string          `json:"operations,omitempty"`
	Names          Names             `json:"names,omitempty"`
	Slot           *Slot             `json:"slot,omitempty"`
	Encrypted      bool              `json:"encrypted,omitempty"`
	Retransmission bool              `json:"retransmission,omitempty"`
	Reissue        bool              `json:"reissue,omitempty"`
	CallFrame      int               `json:"call_frame,omitempty"` // of the first copy of a reply's call
	Latency        *int64            `json:"latency_us,omitempty"` // of a reply, since that copy
}
