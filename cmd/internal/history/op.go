// Package history records what the clients of the KV program saw, and decides
// whether one store, running each operation once, could have shown them that.
// docs/histories.md describes the file format.
package history

import (
	"fmt"
	"strconv"
	"strings"
)

// A Kind is an operation's name, the same as its command's.
type Kind string

// The operations.
const (
	Get    Kind = "get"
	Put    Kind = "put"
	Append Kind = "append"
	Delete Kind = "delete"
	Create Kind = "create"
	Swap   Kind = "swap"
	List   Kind = "list"
	ID     Kind = "id"
)

// The statuses that say something about a key. With any other but
// StatusUnknown, an operation changed nothing and saw nothing.
const (
	StatusOK       = "KV_OK"
	StatusNoEnt    = "KV_NOENT"
	StatusExist    = "KV_EXIST"
	StatusConflict = "KV_CONFLICT"
	StatusUnknown  = "KV_UNKNOWN"
)

// An Op is one operation, from its first transmission to its reply.
type Op struct {
	Client int  `json:"client"`
	Kind   Kind `json:"op"`

	Key      string `json:"key,omitempty"`
	Value    string `json:"value,omitempty"`
	Verifier string `json:"verifier,omitempty"` // create; empty for one never used twice
	Expect   uint64 `json:"expect,omitempty"`   // swap: the revision asked for
	Prefix   string `json:"prefix,omitempty"`   // list
	After    string `json:"after,omitempty"`    // list

	Call   int64 `json:"call"`
	Return int64 `json:"return"`

	Result   string   `json:"result,omitempty"`   // get, append
	Revision uint64   `json:"revision,omitempty"` // 0 if not recorded
	Keys     []string `json:"keys,omitempty"`     // list
	More     bool     `json:"more,omitempty"`     // list
	ID       uint64   `json:"id,omitempty"`
	Status   string   `json:"status,omitempty"` // a kv_status by name; empty means KV_OK

	Line int `json:"-"` // where Read found it
}

// Pending reports whether the operation may or may not have happened.
func (o *Op) Pending() bool { return o.Status == StatusUnknown }

func (o *Op) ok() bool { return o.Status == "" || o.Status == StatusOK }

func (o *Op) writes() bool { return o.Kind != Get && o.Kind != List && o.Kind != ID }

// onlyReads reports whether the operation is known to have changed nothing.
func (o *Op) onlyReads() bool { return o.Kind == Get || o.Kind == List || !o.ok() && !o.Pending() }

// sawValue reports whether Result is the key's value.
func (o *Op) sawValue() bool { return o.ok() && (o.Kind == Get || o.Kind == Append) }

// informative reports whether the operation can have changed or seen anything.
func (o *Op) informative() bool {
	switch o.Status {
	case StatusUnknown:
		return o.writes()
	case StatusNoEnt, StatusExist, StatusConflict:
		return true
	}
	return o.ok()
}

// String describes the operation on one line, with users' text quoted.
func (o *Op) String() string { return o.describe(nil) }

func (o *Op) describe(q quoter) string {
	call := string(o.Kind)
	switch o.Kind {
	case Get, Delete:
		call += " " + q.quote(o.Key)
	case Put, Append, Create:
		call += " " + q.quote(o.Key) + " " + q.quote(o.Value)
	case Swap:
		call += fmt.Sprintf(" %s %d %s", q.quote(o.Key), o.Expect, q.quote(o.Value))
	case List:
		call += " " + q.quote(o.Prefix)
	}
	return call + " → " + o.reply(q)
}

func (o *Op) reply(q quoter) string {
	reply := "ok"
	switch {
	case o.Pending():
		return "unknown"
	case !o.ok():
		return o.Status
	case o.Kind == ID:
		return strconv.FormatUint(o.ID, 10)
	case o.Kind == List:
		return "[" + q.quote(strings.Join(o.Keys, " ")) + "]"
	case o.sawValue():
		reply = q.quote(o.Result)
	}
	if o.Revision != 0 {
		reply += fmt.Sprintf(" at revision %d", o.Revision)
	}
	return reply
}

// textsOf returns the users' texts that describing ops would quote.
func textsOf(ops []*Op) []string {
	var texts []string
	for _, o := range ops {
		texts = append(texts, o.Key, o.Value, o.Result, strings.Join(o.Keys, " "))
	}
	return texts
}
