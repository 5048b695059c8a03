package lab

import (
	"fmt"
	"net/netip"
	"sync"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
	"github.com/hapax-rpc/hapax/cmd/internal/sequence"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// A network is all the proxies of a run. It decides the fate of each copy of
// the write under study, counts what came of them, and keeps the diagram.
type network struct {
	mu        sync.Mutex
	exchanges map[callID]*exchange
	tallies   map[string]*tally   // by the value written
	revisions map[revision]string // the client whose write made each
	diagram   diagram
	recording *recording

	subject string // the value of the write under study
	plan    []turn
	copies  int // of the subject, that have taken their turn
	replies int // to them
	spoiled bool

	losing     bool // the next call is to be lost
	silent     bool // leases are not to be renewed
	muted      bool // new calls stay out of the diagram
	replicated bool // the servers share one store
	over       bool
}

// A turn is the fate of one copy of the write under study. Copies that find no
// turn are dropped unseen.
type turn struct {
	call, reply []fault.Fault
	afterReply  bool   // only a copy sent after the first reply may take it
	server      string // if not empty, only one sent to this server
}

type callID struct {
	client netip.AddrPort
	server string
	xid    uint32
}

// An exchange is a call and all its copies.
type exchange struct {
	request
	content content
	copies  int // that the script has seen
	shown   int // that the tap has
	drawn   bool
	unseen  bool // its latest copy found no turn
	held    bool // its latest copy waits for an event
}

var drop = []fault.Fault{{Action: fault.Drop}}

func newNetwork(scheme Scheme) *network {
	return &network{
		exchanges: map[callID]*exchange{}, tallies: map[string]*tally{}, revisions: map[revision]string{},
		diagram: diagram{scheme: scheme}, recording: newRecording(),
	}
}

func (n *network) locked(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

// ask returns a condition that is tested under the lock.
func (n *network) ask(condition func() bool) func() bool {
	return func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return condition()
	}
}

// study makes the writes of value, from now on, the ones that are counted.
func (n *network) study(value string, plan ...turn) {
	n.locked(func() {
		n.subject = value
		n.plan = plan
		delete(n.tallies, value)
	})
}

func (n *network) hasCopies(want int) func() bool {
	return n.ask(func() bool { return n.tally(n.subject).sent >= want })
}

func (n *network) hasReplies(want int) func() bool {
	return n.ask(func() bool { return n.tally(n.subject).answered >= want })
}

func (n *network) isSpoiled() bool { return n.ask(func() bool { return n.spoiled })() }

func (n *network) loseNext() (lost func() bool) {
	n.locked(func() { n.losing = true })
	return n.ask(func() bool { return !n.losing })
}

// offstage keeps the calls that f makes out of the diagram.
func (n *network) offstage(f func()) {
	n.locked(func() { n.muted = true })
	defer n.locked(func() { n.muted = false })
	f()
}

// finish returns the findings, and lets everything pass so that clients can close.
func (n *network) finish() (*tally, diagram) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.over = true
	return n.tally(n.subject), n.diagram
}

// exchange returns the record of a message's call. The lock must be held.
func (n *network) exchange(id callID, call []byte) *exchange {
	if n.exchanges[id] == nil && call != nil {
		q := decodeRequest(call)
		n.exchanges[id] = &exchange{request: q, content: contentOf(call), drawn: q.label != "" && !n.muted}
	}
	return n.exchanges[id]
}

// note puts a remark on a lane of the diagram.
func (n *network) note(lane, format string, args ...any) {
	n.locked(func() { n.diagram.add(remark(lane, format, args...), lane) })
}

// noteReply is note for the reply of an operation in the history.
func (n *network) noteReply(op history.Op, lane, format string, args ...any) {
	s := remark(lane, format, args...)
	s.replyOf = &op
	n.locked(func() { n.diagram.add(s, lane) })
}

func remark(lane, format string, args ...any) step {
	return step{Step: sequence.Step{Kind: sequence.Note, From: lane, To: lane, Label: fmt.Sprintf(format, args...)}}
}

// banner puts an event across the diagram.
func (n *network) banner(format string, args ...any) {
	n.locked(func() {
		n.diagram.steps = append(n.diagram.steps, step{Step: sequence.Step{Kind: sequence.Banner, Label: fmt.Sprintf(format, args...)}})
	})
}
