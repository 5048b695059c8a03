package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var portBase, portsTaken = rand.Uint32N(4000), new(atomic.Uint32)

// LastingAddress returns a free loopback address for a server that must be named
// before it starts, or comes and goes. Systems give no client a port this low.
// Tests in other processes are kept off it by a listener on the port 6,000 higher.
func LastingAddress(t testing.TB) string {
	t.Helper()
	for range 100 {
		port := 2000 + (portBase+portsTaken.Add(1))%4000
		claim, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+6000))
		if err != nil {
			continue
		}
		t.Cleanup(func() { claim.Close() })
		address := fmt.Sprint("127.0.0.1:", port)
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}

// A Relay passes TCP connections on to a server, as a link that can fail.
type Relay struct {
	Address string

	mu             sync.Mutex
	changed        sync.Cond
	calls, replies bool // which are held
	conns          map[net.Conn]bool
	rate           int // bytes a second, or 0
	busyUntil      time.Time
}

// NewRelay starts a relay to target, for the length of the test.
func NewRelay(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{Address: listener.Addr().String(), conns: map[net.Conn]bool{}}
	r.changed.L = &r.mu
	t.Cleanup(func() {
		listener.Close()
		r.Reset()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				client.Close()
				continue
			}
			go r.pass(server, client, &r.calls)
			go r.pass(client, server, &r.replies)
		}
	}()
	return r
}

// Hold keeps back the bytes to the server, those from it, both or neither. They
// arrive late when they are let go, as after a partition.
func (r *Relay) Hold(calls, replies bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = calls
	r.replies = replies
	r.changed.Broadcast()
}

// Limit has all the connections share so many bytes a second. Zero lifts the limit.
func (r *Relay) Limit(rate int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rate = rate
}

// transit returns how long n bytes take, behind those before them. It needs mu.
func (r *Relay) transit(n int) time.Duration {
	if r.rate == 0 {
		return 0
	}
	now := time.Now()
	r.busyUntil = now.Add(max(r.busyUntil.Sub(now), 0) + time.Duration(n)*time.Second/time.Duration(r.rate))
	return r.busyUntil.Sub(now)
}

// Reset closes every connection, loses what was held, and holds nothing more.
func (r *Relay) Reset() {
	r.mu.Lock()
	for conn := range r.conns {
		conn.Close()
	}
	r.mu.Unlock()
	r.Hold(false, false)
}

func (r *Relay) pass(to, from net.Conn, held *bool) {
	r.mu.Lock()
	r.conns[to] = true
	r.mu.Unlock()
	for buf, err := make([]byte, 32<<10), error(nil); err == nil; {
		var n int
		n, err = from.Read(buf)
		r.mu.Lock()
		for *held {
			r.changed.Wait()
		}
		delay := r.transit(n)
		r.mu.Unlock()
		time.Sleep(delay)
		if err == nil {
			_, err = to.Write(buf[:n])
		}
	}
	to.Close()
	from.Close()
	r.mu.Lock()
	delete(r.conns, to)
	r.mu.Unlock()
}
