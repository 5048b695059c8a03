package lab

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

var chaos = experiment{name: "chaos", title: "many clients meet random faults", trials: chaosTrials(func(r *run) {
	r.crowd([]string{r.usualServer("", chaosRules...)}, 40, nil)
})}

func chaosTrials(perform func(*run)) []trial {
	return []trial{
		{scheme: None, perform: perform, executed: anyNumber, why: "Every copy that reaches a server runs."},
		{scheme: DRC, perform: perform, executed: anyNumber, why: "The cache stops plain copies, but not those that come by another port, with another XID or to another server."},
		{scheme: Clerk, perform: perform, executed: 1, linearizable: true, why: "Whatever the network does to a write, its clerk and sequence number stay the same."},
		{scheme: Session, perform: perform, executed: 1, linearizable: true, why: "Whatever the network does to a write, its session, slot and sequence number stay the same."},
	}
}

// At these rates the cache lets about one write in nine run twice, so among 200
// some do with any seed.
var chaosRules = []string{
	"drop call p=0.05", "drop reply p=0.05",
	"duplicate call p=0.2", "duplicate reply p=0.05",
	"delay call p=0.1 by=10ms", "delay reply p=0.1 by=10ms",
	"new-port call p=0.25", "new-xid call p=0.25", "reset reply p=0.02",
}

const (
	crowdSize = 8
	crowdKeys = 4
)

// crowd has clients on both transports append, read and take ids: each at least
// so many times, and for as long as meanwhile runs, which is given their count.
func (r *run) crowd(addresses []string, each int, meanwhile func(done *atomic.Int64)) {
	ctx, cancel := context.WithCancel(r.ctx)
	var (
		clients sync.WaitGroup
		done    atomic.Int64
		enough  atomic.Bool
	)
	defer clients.Wait()
	defer cancel()
	for i := range crowdSize {
		c := r.clientOn([]string{"udp", "tcp"}[i%2], fmt.Sprint("client ", i+1), addresses...)
		dice := rand.New(rand.NewPCG(r.config.Seed, uint64(i)))
		clients.Go(func() {
			for n := 0; (n < each || !enough.Load()) && ctx.Err() == nil; n++ {
				// Keys change now and then, so that values stay short.
				key := fmt.Sprint("k", n/50*crowdKeys+dice.IntN(crowdKeys))
				op := appendTo(key, fmt.Sprintf("%c%d ", 'a'+i, n))
				switch dice.IntN(8) {
				case 0:
					op = nextID
				case 1, 2:
					op = get(key)
				}
				c.doUntil(ctx, op)
				done.Add(1)
			}
		})
	}
	if meanwhile != nil {
		meanwhile(&done)
	}
	enough.Store(true)
	clients.Wait()
	r.observe("%d clients made %d operations, and %d of their writes ran more than once.", crowdSize, done.Load(), r.net.studyWorst())
}
