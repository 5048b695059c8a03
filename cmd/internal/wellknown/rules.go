package wellknown

import (
	"github.com/hapax-rpc/hapax/xdr"
)

// An Effect says what a second run of a call can do.
type Effect uint8

// In rising order: a COMPOUND has the highest effect of its operations.
const (
	Reads   Effect = iota + 1 // it changes nothing that matters, so it may run again
	Unknown                   // nobody has said
	Changes
)

// A Call is what the arguments of a call show. Its byte slices are views of them.
type Call struct {
	Effect     Effect
	Operations []string // of a COMPOUND, or the write that a clerk or a session carries
	Names      [][]byte // file names, paths or keys
	Slot       Slot
	Essence    []byte // the part of the arguments that a retry must keep

	d xdr.Decoder
}

// A Slot is the identity that a program gives to a call, whatever its XID. The zero Slot is none.
type Slot struct {
	Session  [16]byte // or a clerk's id, in the first half
	Sequence uint64
	Number   uint32
	Kind     SlotKind
}

// A SlotKind says which program's rule a Slot follows.
type SlotKind uint32

// The kinds of slot.
const (
	NFSSession SlotKind = iota + 1
	KVClerk
	KVSession
	OnceSession
)

func (k SlotKind) String() string {
	return [...]string{"", "nfs", "kv_clerk", "kv_session", "once"}[k]
}

// An Outcome sorts the statuses of all programs.
type Outcome uint8

// The outcomes.
const (
	Succeeded Outcome = iota // or the reply has no status that we know
	Failed
	AlreadyDone // it failed as it would if it had run before: the name exists, or is gone
	Refused     // this copy did not run
)

// A Reply is what the results of a call show.
type Reply struct {
	Status  string // the program's own, or ""
	Outcome Outcome
	Essence []byte // the part of the results that a replay must keep
}

// Rules say how to read the messages of one procedure. They take messages that
// are cut short or malformed, and tell what they could read.
type Rules struct {
	effect  Effect
	args    layout
	results func(results []byte) Reply
}

// NoRules are those of an unknown procedure. They read nothing.
var NoRules = Rules{effect: Unknown}

// Lookup returns the rules of a procedure.
func Lookup(program, version, procedure uint32) Rules {
	if procedure == 0 {
		return Rules{effect: Reads}
	}
	if r, ok := rules[key{program, version}][Procedure(program, version, procedure)]; ok {
		return r
	}
	return NoRules
}

// By the names of their procedures.
var rules = map[key]table{
	{portmapper, 2}: portmapperRules,
	{portmapper, 3}: portmapperRules,
	{portmapper, 4}: portmapperRules,
	{nfs, 2}:        nfs2Rules,
	{nfs, 3}:        nfs3Rules,
	{nfs, 4}:        nfs4Rules,
	{callback, 1}:   callbackRules,
	{callback, 4}:   callbackRules,
	{nfsACL, 2}:     aclRules(nfs2Statuses),
	{nfsACL, 3}:     aclRules(nfs3Statuses),
	{mountd, 1}:     mountRules("MNT"),
	{mountd, 2}:     mountRules("MNT"),
	{mountd, 3}:     mountRules("MNT3"),
	{nlockmgr, 1}:   lockRules("NLM"),
	{nlockmgr, 3}:   lockRules("NLM"),
	{nlockmgr, 4}:   lockRules("NLM4"),
	{kv, 1}:         kvRules,
	{kv, 2}:         kvRules,
	{kv, 3}:         kvRules,
	{once, 1}:       onceRules,
}

// ReadsArguments reports whether ReadCall looks at the arguments at all.
func (r *Rules) ReadsArguments() bool { return r.args != nil }

// ReadCall overwrites c, and uses its slices again.
func (r *Rules) ReadCall(args []byte, c *Call) {
	c.Effect = r.effect
	c.Operations = c.Operations[:0]
	c.Names = c.Names[:0]
	c.Slot = Slot{}
	c.Essence = args
	if r.args != nil {
		c.d.Reset(args)
		c.d.Borrow()
		r.args.read(c)
	}
}

// ReadReply reads the results of a call that RPC accepted.
func (r *Rules) ReadReply(results []byte) Reply {
	if r.results == nil {
		return Reply{Essence: results}
	}
	return r.results(results)
}
