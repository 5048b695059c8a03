package lab

import (
	"bytes"
	"slices"
	"strings"
	"sync"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/capture"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// A recording becomes a run's capture. It has each message once, as on the
// client's side, and joins what the network did to a call with what the server did.
type recording struct {
	mu       sync.Mutex
	messages []passage
	told     map[content][]oncrpc.Exchange // by the servers in this process
	deduced  map[content][]oncrpc.Outcome  // from replies, for those that get killed
}

type passage struct {
	oncrpc.Exchange
	held  bool   // it reaches the server after its other copies
	late  bool   // it came after the run's end
	tally *tally // of its write, if it is one
}

// A content is a call without its XID, which the proxy may change.
type content string

func contentOf(call []byte) content { return content(call[4:]) }

func newRecording() *recording {
	return &recording{told: map[content][]oncrpc.Exchange{}, deduced: map[content][]oncrpc.Outcome{}}
}

// add takes a message that a proxy saw.
func (r *recording) add(m passage) {
	m.Call = bytes.Clone(m.Call)
	m.Reply = bytes.Clone(m.Reply)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.messages = append(r.messages, m)
}

func (r *recording) deduce(call content, outcome oncrpc.Outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deduced[call] = append(r.deduced[call], outcome)
}

// Observe takes a server's own account of a call.
func (r *recording) Observe(x *oncrpc.Exchange) {
	r.mu.Lock()
	defer r.mu.Unlock()
	call := contentOf(x.Call)
	r.told[call] = append(r.told[call], oncrpc.Exchange{Received: x.Received, Outcome: x.Outcome})
}

func (r *recording) Closed(oncrpc.Peer) {}

// finish returns the messages with their comments, once the servers and proxies have stopped.
func (r *recording) finish() []passage {
	r.mu.Lock()
	defer r.mu.Unlock()
	outcomes := r.outcomes()
	for _, held := range []bool{false, true} {
		for i := range r.messages {
			if m := &r.messages[i]; m.Call != nil && m.held == held {
				call := contentOf(m.Call)
				outcomes[call] = m.claim(outcomes[call])
			}
		}
	}
	return r.messages
}

// captureOf returns messages as the bytes of a pcapng file.
func captureOf(messages []passage) []byte {
	var file bytes.Buffer
	w := capture.New(&file, capture.DefaultLimit, nil)
	for _, m := range messages {
		w.Observe(&m.Exchange)
	}
	w.Close()
	return file.Bytes()
}

// outcomes returns those of each call's copies, in order of arrival.
func (r *recording) outcomes() map[content][]oncrpc.Outcome {
	outcomes := r.deduced
	for call, copies := range r.told {
		slices.SortStableFunc(copies, func(a, b oncrpc.Exchange) int { return a.Received.Compare(b.Received) })
		outcomes[call] = nil
		for _, x := range copies {
			outcomes[call] = append(outcomes[call], x.Outcome)
		}
	}
	return outcomes
}

// claim adds to a call's comment an outcome for each copy of it that the network
// delivered, and returns the rest.
func (m *passage) claim(outcomes []oncrpc.Outcome) []oncrpc.Outcome {
	n := min(delivered(m.Outcome), len(outcomes))
	words := []string{string(m.Outcome)}
	if m.Outcome == fault.Forwarded && n > 0 {
		words = nil
	}
	for _, outcome := range outcomes[:n] {
		words = append(words, string(outcome))
	}
	m.Outcome = oncrpc.Outcome(strings.Join(words, ", "))
	return outcomes[n:]
}

// delivered returns how many copies of a message get past its faults.
func delivered(faults oncrpc.Outcome) int {
	if faults == "dropped" || faults == "reset" {
		return 0
	}
	return 1 + strings.Count(string(faults), "duplicated")
}
