package lab

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/sequence"
	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

var storm = experiment{name: "storm", title: "retries crowd a slow link", trials: []trial{
	{scheme: DRC, variant: "fixed-timer", perform: stormUnder(oncrpc.Backoff{Factor: 1}, true), executed: 1, linearizable: true, cure: "adaptive-timer",
		why: "The timer is shorter than the wait in the queue, so every call is sent again. The copies lengthen the queue, which makes more copies. The cache keeps the writes right, but cannot give back the link's time."},
	{scheme: DRC, variant: "adaptive-timer", perform: stormUnder(oncrpc.Backoff{Adaptive: true}, false), executed: 1, linearizable: true,
		why: "Each wait that runs out doubles the next, for new calls too (Karn). Once a call is answered at its first copy, the timer follows the measured round trip (Jacobson), and the copies stop."},
}}

// With one call of each client in the queue, a call waits four times the first timer.
const (
	stormClients = 8
	stormTimer   = 20 * time.Millisecond
	linkInterval = 10 * time.Millisecond // between two calls on the slow link
	linkCalls    = 200                   // that it carries before it is fast again

	// stormCopies divides a storm from calm, in copies sent for each write answered. A
	// fixed timer gives several times more, and an adaptive one a little over 1.
	stormCopies = 4
)

// stormUnder has clients write without pause over a slow link, which loses nothing.
func stormUnder(backoff oncrpc.Backoff, expectStorm bool) func(*run) {
	return func(r *run) {
		link := new(slowLink)
		server := r.serve(r.store(kvserver.Config{Cache: r.cache(drc.Config{})}))
		proxy, err := fault.Listen(anyPort, server, fault.Config{Script: link.script, Observer: r.net.tap("")})
		r.check(err)
		r.atEnd(func() { proxy.Close() })
		var clients []*client
		for i := range stormClients {
			clients = append(clients, r.clientWithBackoff(fmt.Sprint("client ", i+1), proxy.Addr().String(), backoff))
		}

		var (
			writers  sync.WaitGroup
			answered atomic.Int64
			latest   atomic.Value // the value of the last write that was answered
		)
		for i, c := range clients {
			writers.Go(func() {
				for n := 0; !link.isFast() && r.ctx.Err() == nil; n++ {
					write := c.do(put(fmt.Sprint("k", i), fmt.Sprintf("%c%d", 'a'+i, n)))
					if !link.isFast() {
						answered.Add(1)
						latest.Store(write.Value)
					}
				}
			})
		}
		sent, waiting := link.carry(r, linkCalls)
		writers.Wait()

		value, _ := latest.Load().(string)
		r.net.studyInBrief(value)
		copies := float64(sent) / float64(max(answered.Load(), 1))
		r.observe("While the link carried %d calls, %d writes were answered. The clients sent %.1f copies for each, and %d were left in the queue.", linkCalls, answered.Load(), copies, waiting)
		r.expect((copies > stormCopies) == expectStorm, "there were %.1f copies for each write", copies)
	}
}

func (r *run) clientWithBackoff(name, address string, backoff oncrpc.Backoff) *client {
	dialer := kvprog.Dialer{Scheme: kvprog.Scheme(r.scheme)}
	dialer.RPC = oncrpc.Dialer{Retransmit: stormTimer, Backoff: backoff, Cred: oncrpc.Cred{Flavor: oncrpc.AuthSys, Machine: name}}
	kv, err := dialer.NewClient("udp", address)
	r.check(err)
	r.atEnd(func() { kv.Close() })
	r.clients++
	return &client{run: r, id: r.clients, kv: kv}
}

// A slowLink queues calls, and lets them through one at a time. It ticks by the same
// kind of timer as the clients do, so a stall of the machine holds up both alike.
type slowLink struct {
	mu    sync.Mutex
	queue []chan struct{}
	fast  bool
}

// script is the proxy's Script.
func (l *slowLink) script(m fault.Message) []fault.Fault {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m.Reply || l.fast {
		return nil
	}
	turn := make(chan struct{})
	l.queue = append(l.queue, turn)
	return []fault.Fault{{Action: fault.Delay, Until: turn}}
}

// carry lets so many calls through, and then all. It returns how many had been sent by
// then, and how many of those were still waiting.
func (l *slowLink) carry(r *run, calls int) (sent, waiting int) {
	var carried int
	for carried < calls && r.ctx.Err() == nil {
		time.Sleep(linkInterval)
		if l.passOne() {
			carried++
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fast = true
	for _, turn := range l.queue {
		close(turn)
	}
	return carried + len(l.queue), len(l.queue)
}

func (l *slowLink) passOne() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		return false
	}
	close(l.queue[0])
	l.queue = l.queue[1:]
	return true
}

func (l *slowLink) isFast() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fast
}

// studyInBrief makes the write of value the one under study. It leaves only that write
// in the diagram, and only its first few steps of each kind.
func (n *network) studyInBrief(value string) {
	const stepsOfAKind = 3
	var sent int
	n.locked(func() {
		n.over = true
		n.subject = value
		sent = n.tally(value).sent
		drawn := map[sequence.Kind]int{}
		n.diagram.steps = slices.DeleteFunc(n.diagram.steps, func(s step) bool {
			if s.about != value {
				return true
			}
			drawn[s.Kind]++
			return drawn[s.Kind] > stepsOfAKind
		})
	})
	n.banner("in all, this write was sent %s", times(sent))
}
