package trace

import (
	"encoding/json"
	"net/netip"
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

	Frames     int             `json:"frames"`
	Procedures []Row           `json:"procedures"`
	Retried    []*Retry        `json:"retried"`
	Possible   []PossibleRetry `json:"possible_retries"`
	Warnings   []string        `json:"warnings"`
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
	Calls           int      `json:"calls"`
	Retransmissions int      `json:"retransmissions"`
	Unanswered      int      `json:"unanswered"`
	Latency         *Latency `json:"latency_us,omitempty"`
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
	XID       uint32            `json:"xid"`
	Server    netip.AddrPort    `json:"server"`
	Arguments []json.RawMessage `json:"arguments,omitempty"`
}

// A Retry is a call that was sent more than once, or got replies that differ.
// Its lists may be shorter than its counts.
type Retry struct {
	Request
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
	Frame     int             `json:"frame"`
	Time      float64         `json:"time"` // seconds since the first frame
	Transport string          `json:"transport"`
	Client    netip.AddrPort  `json:"client"`
	Comment   string          `json:"comment,omitempty"` // the packet's, in a pcapng file
	Status    string          `json:"status,omitempty"`
	Result    json.RawMessage `json:"result,omitempty"`
	Differs   bool            `json:"differs,omitempty"` // from the first reply
}
