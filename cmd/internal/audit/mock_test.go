package audit

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// A mock is a KV server whose cache has the flaws that a test gives it. Its revisions count
// by key, so first runs on different keys get equal replies.
type mock struct {
	blur     func(k *cacheKey, call *oncrpc.Call) // takes out of a key what the cache overlooks
	entries  int                                  // 0 for no bound
	ttl      time.Duration                        // 0 for none
	work     time.Duration                        // how long an APPEND takes
	careless bool                                 // a copy of a running call runs too
	ignores  bool                                 // a copy gets no reply
	keeps    bool                                 // DELETE fails
	onCall   func(n int, call *oncrpc.Call) error // sees each call first

	mu      sync.Mutex
	calls   int
	values  map[kvprog.KVKey]kvprog.KVEntry
	replies map[cacheKey]*storedReply
	order   []cacheKey // the least recently used first
}

type cacheKey struct {
	client              string
	xid, procedure, uid uint32
	args                string
	conn                *oncrpc.Conn
}

type storedReply struct {
	done    chan struct{}
	results []byte
	used    time.Time
}

// serve returns the address of m on a network.
func (m *mock) serve(t *testing.T, network string) string {
	m.values = map[kvprog.KVKey]kvprog.KVEntry{}
	m.replies = map[cacheKey]*storedReply{}
	server := new(oncrpc.Server)
	server.Handle(kvprog.KV_PROG, kvprog.KV_V1, m)
	t.Cleanup(func() { server.Close() })
	if network == "udp" {
		socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		testenv.Check(t, err)
		go server.ServePacket(socket)
		return socket.LocalAddr().String()
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	go server.Serve(listener)
	return listener.Addr().String()
}

func (m *mock) ServeRPC(_ context.Context, call *oncrpc.Call) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.calls++
	if m.onCall != nil {
		if err := m.onCall(m.calls, call); err != nil {
			return err
		}
	}
	args := call.Args.Rest()
	call.Args.Reset(args)
	k := cacheKey{call.Peer.Addr.String(), call.XID, call.Proc.Procedure, call.Cred.UID, string(args), nil}
	if m.blur != nil {
		m.blur(&k, call)
	}

	stored := m.replies[k]
	running := stored != nil && stored.used.IsZero()
	expired := stored != nil && !running && m.ttl > 0 && time.Since(stored.used) > m.ttl
	switch {
	case stored == nil, expired, running && m.careless:
		stored = &storedReply{done: make(chan struct{})}
		m.replies[k] = stored
		stored.results = m.run(call)
		close(stored.done)
	case m.ignores:
		return oncrpc.ErrDrop
	default:
		m.mu.Unlock()
		<-stored.done
		m.mu.Lock()
		call.Reply.FixedOpaque(stored.results)
	}
	stored.used = time.Now()
	if m.entries > 0 {
		m.order = append(slices.DeleteFunc(m.order, func(other cacheKey) bool { return other == k }), k)
		if len(m.order) > m.entries {
			delete(m.replies, m.order[0])
			m.order = m.order[1:]
		}
	}
	return nil
}

// run answers a call, and returns its results. It unlocks m while it works.
func (m *mock) run(call *oncrpc.Call) []byte {
	var pair kvprog.KVPair
	var result kvprog.KVResult
	switch call.Proc.Procedure {
	case kvprog.KV_GET:
		result.Status = kvprog.KV_NOENT
	case kvprog.KV_DELETE:
		pair.Key.DecodeXDR(&call.Args)
		if m.keeps {
			result.Status = kvprog.KV_UNAVAILABLE
		} else {
			delete(m.values, pair.Key)
		}
	case kvprog.KV_PUT:
		pair.DecodeXDR(&call.Args)
		result.Entry.Revision = m.values[pair.Key].Revision + 1
		m.values[kvprog.KVKey(strings.Clone(string(pair.Key)))] = kvprog.KVEntry{Revision: result.Entry.Revision, Value: slices.Clone(pair.Value)}
	case kvprog.KV_APPEND:
		m.mu.Unlock()
		time.Sleep(m.work)
		m.mu.Lock()
		pair.DecodeXDR(&call.Args)
		result.Entry = m.values[pair.Key]
		result.Entry.Revision++
		m.values[kvprog.KVKey(strings.Clone(string(pair.Key)))] = kvprog.KVEntry{Revision: result.Entry.Revision, Value: slices.Concat(result.Entry.Value, pair.Value)}
	default:
		panic(fmt.Sprint("the audit called procedure ", call.Proc.Procedure))
	}
	result.EncodeXDR(&call.Reply)
	results, _ := xdr.Append(nil, &result)
	return results
}

// expireFrom returns a Config.Doing that gives m a TTL at a step. A stall could otherwise
// outlast the TTL during the checks.
func (m *mock) expireFrom(step string, ttl time.Duration) func(string) {
	return func(doing string) {
		if doing == step {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.ttl = ttl
		}
	}
}

func (m *mock) keys() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.values)
}
