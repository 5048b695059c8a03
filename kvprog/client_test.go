package kvprog_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

func TestOperations(t *testing.T) {
	eachScheme(t, func(t *testing.T, scheme kvprog.Scheme, network string) {
		c, ctx := dial(t, kvprog.Dialer{Scheme: scheme}, network, newRig(t, kvserver.Config{}).node().address), patient(t)
		var last kvprog.KVEntry
		want := func(value string, wantErr error) func(kvprog.KVEntry, error) {
			return func(entry kvprog.KVEntry, err error) {
				t.Helper()
				last = entry
				if string(entry.Value) != value || !errors.Is(err, wantErr) {
					t.Fatalf("got %q, %v; want %q, %v", entry.Value, err, value, wantErr)
				}
			}
		}
		want("", kvprog.KV_NOENT)(c.Get(ctx, "k"))
		want("", nil)(c.Create(ctx, "k", []byte("a"), kvprog.KVVerifier{}))
		want("", kvprog.KV_EXIST)(c.Create(ctx, "k", []byte("a"), kvprog.KVVerifier{}))
		want("a", nil)(c.Append(ctx, "k", []byte("b")))
		want("ab", nil)(c.Get(ctx, "k"))
		want("", nil)(c.Swap(ctx, "k", last.Revision, []byte("c")))
		want("", kvprog.KV_CONFLICT)(c.Swap(ctx, "k", last.Revision-1, nil))
		want("", nil)(c.Put(ctx, "l", nil))
		want("", nil)(c.Create(ctx, "m", nil, kvprog.KVVerifier{1}))
		want("", nil)(c.Create(ctx, "m", nil, kvprog.KVVerifier{1}))
		want("", nil)(c.Delete(ctx, "k"))
		want("", kvprog.KV_NOENT)(c.Delete(ctx, "k"))
		want("", kvprog.KV_INVAL)(c.Put(ctx, "", nil))
		want("", xdr.ErrBound)(c.Put(ctx, strings.Repeat("k", kvprog.KV_MAX_KEY+1), nil))
		want("", xdr.ErrBound)(c.Put(ctx, "k", make([]byte, kvprog.KV_MAX_VALUE+1)))

		if page, err := c.List(ctx, "", "", 1); len(page.Keys) != 1 || page.Keys[0] != "l" || !page.More {
			t.Errorf("List = %v, %v", page, err)
		}
		first, _ := c.NextID(ctx)
		if second, err := c.NextID(ctx); second <= first {
			t.Errorf("id %d, then %d, %v", first, second, err)
		}
		if stats, err := c.ServerStats(ctx); len(stats.Counters) == 0 {
			t.Errorf("ServerStats = %v, %v", stats, err)
		}
		check(t, c.Close())
		want("", net.ErrClosed)(c.Put(ctx, "k", nil))
	})
}

func TestLostReplyRunsOnce(t *testing.T) {
	eachScheme(t, func(t *testing.T, scheme kvprog.Scheme, network string) {
		r := newRig(t, kvserver.Config{})
		c := dial(t, eager(scheme), network, r.node().address)
		r.inject(loseCall, loseReply, loseReply)
		mustAppend(t, c, "x")
		wantValue(t, c, "x")
		if stats := c.Stats(); stats.Retransmissions < 3 {
			t.Errorf("Stats = %+v after three losses", stats)
		}
	})
}

func TestLargeValuesGoByTCP(t *testing.T) {
	for _, scheme := range schemes {
		r := newRig(t, kvserver.Config{})
		c := dial(t, kvprog.Dialer{Scheme: scheme}, "udp", r.node().address)
		large := strings.Repeat("v", 100_000)
		mustAppend(t, c, large)
		before, err := c.Append(patient(t), "k", []byte("x"))
		if string(before.Value) != large {
			t.Fatalf("%s: Append returned %d bytes, %v", scheme, len(before.Value), err)
		}
		wantValue(t, c, large+"x")
		w := r.writes()
		if len(w) != 3 || w[0].transport != oncrpc.TCP || w[1].transport != oncrpc.UDP || w[2].transport != oncrpc.TCP || w[1].number != w[2].number {
			t.Errorf("%s: want one write by TCP, then one by UDP and again by TCP: %+v", scheme, w)
		}
	}
}

func TestRefusedWriteGoesAgainUnderItsNumberWithANewXID(t *testing.T) {
	eachScheme(t, func(t *testing.T, scheme kvprog.Scheme, network string) {
		r := newRig(t, kvserver.Config{})
		c := dial(t, kvprog.Dialer{Scheme: scheme}, network, r.node().address)
		r.inject(refuse(kvprog.KV_UNAVAILABLE))
		mustAppend(t, c, "x")
		if w := r.writes(); len(w) != 2 || w[0].number != w[1].number || w[0].xid == w[1].xid || c.Stats().Retries != 1 {
			t.Errorf("writes %+v, %+v", w, c.Stats())
		}
	})
}

func TestOnlyANumberedWriteGoesAgainAfterDoubt(t *testing.T) {
	failed := func(*oncrpc.Call, func() error) error { return oncrpc.ErrSystem }
	for _, doubt := range []fault{refuse(kvprog.KV_UNKNOWN), refuse(29), failed} {
		for _, scheme := range schemes {
			r := newRig(t, kvserver.Config{})
			c := dial(t, kvprog.Dialer{Scheme: scheme}, "tcp", r.node().address)
			r.inject(doubt)
			_, err := c.Append(patient(t), "k", []byte("x"))
			w := r.writes()
			if scheme == kvprog.SchemeDRC && (!errors.Is(err, kvprog.ErrUnknownOutcome) || len(w) != 1) ||
				scheme != kvprog.SchemeDRC && (err != nil || len(w) != 2 || w[0].number != w[1].number) {
				t.Errorf("%s: %v after %+v", scheme, err, w)
			}
		}
	}
}

func TestStatusesOfLaterReleasesKeepToTheirRanges(t *testing.T) {
	r := newRig(t, kvserver.Config{})
	c := dial(t, kvprog.Dialer{Scheme: kvprog.SchemeClerk}, "tcp", r.node().address)
	r.inject(refuse(9), refuse(19))
	if _, err := c.Put(patient(t), "k", nil); err != kvprog.KVStatus(9) {
		t.Errorf("a verdict gave %v", err)
	}
	if _, err := c.Put(patient(t), "k", nil); !errors.Is(err, kvprog.ErrUnknownOutcome) {
		t.Errorf("a refusal gave %v", err)
	}
}

func TestGivingUpIsAnUnknownOutcome(t *testing.T) {
	eachScheme(t, func(t *testing.T, scheme kvprog.Scheme, network string) {
		r := newRig(t, kvserver.Config{})
		c := dial(t, kvprog.Dialer{Scheme: scheme}, network, r.node().address)
		ctx, giveUp := context.WithCancel(patient(t))
		r.inject(refuse(kvprog.KV_UNAVAILABLE), after(giveUp, loseReply))
		_, err := c.Put(ctx, "k", nil)
		if !errors.Is(err, kvprog.ErrUnknownOutcome) || !errors.Is(err, context.Canceled) || errors.Is(err, kvprog.KV_UNAVAILABLE) {
			t.Errorf("a write that was sent: %v", err)
		}
		if _, err := c.Put(ctx, "k", nil); errors.Is(err, kvprog.ErrUnknownOutcome) || !errors.Is(err, context.Canceled) {
			t.Errorf("a write that was never sent: %v", err)
		}
	})
}

func TestAbsentServerFailsAtOnce(t *testing.T) {
	eachScheme(t, func(t *testing.T, scheme kvprog.Scheme, network string) {
		c, ctx := dial(t, kvprog.Dialer{Scheme: scheme}, network, testenv.LastingAddress(t), testenv.LastingAddress(t)), patient(t)
		if _, err := c.Put(ctx, "k", nil); !errors.Is(err, oncrpc.ErrNotSent) || ctx.Err() != nil {
			t.Error(err)
		}
	})
}

func TestClientOutlastsARestart(t *testing.T) {
	eachScheme(t, func(t *testing.T, scheme kvprog.Scheme, network string) {
		r := newRig(t, kvserver.Config{})
		n := r.nodeAt(testenv.LastingAddress(t), &oncrpc.Server{})
		c := dial(t, eager(scheme), network, n.address)
		mustAppend(t, c, "a")
		n.Close()
		before := c.Stats()
		done := make(chan error)
		go func() {
			_, err := c.Append(patient(t), "k", []byte("b"))
			done <- err
		}()
		eventually(t, "the client has tried", func() bool { return c.Stats().Calls > before.Calls })
		r.nodeAt(n.address, &oncrpc.Server{})
		check(t, <-done)
		wantValue(t, c, "ab")
		c.Close()
	})
}

func TestConcurrentWritesShareFewSlots(t *testing.T) {
	for _, scheme := range schemes[:2] {
		r := newRig(t, kvserver.Config{})
		c := dial(t, kvprog.Dialer{Scheme: scheme, Slots: 3}, "tcp", r.node().address)
		var writers sync.WaitGroup
		for range 20 {
			writers.Go(func() {
				for range 10 {
					if _, err := c.Append(patient(t), "k", []byte("x")); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
		wantValue(t, c, string(bytes.Repeat([]byte("x"), 200)))
		lines := map[number]bool{}
		for _, w := range r.writes() {
			w.number.seq, w.number.ack = 0, 0
			lines[w.number] = true
		}
		if len(lines) > 3 {
			t.Errorf("%s: writes came under %v", scheme, lines)
		}
	}
}

func TestClerkAcksOnlyWhatIsSettled(t *testing.T) {
	r := newRig(t, kvserver.Config{})
	c := dial(t, kvprog.Dialer{Scheme: kvprog.SchemeClerk}, "tcp", r.node().address)
	mustAppend(t, c, "a")
	abandon(t, r, c, "b", loseCall)
	mustAppend(t, c, "c")
	if r.counter("reply_bytes") == 0 {
		t.Error("the server keeps no reply before Close")
	}
	check(t, c.Close())
	w := r.writes()
	for i, want := range [][2]uint64{{1, 0}, {2, 1}, {3, 1}, {4, 3}} {
		if n := w[i].number; n.seq != want[0] || n.ack != want[1] || n.clerk != w[0].number.clerk || n.clerk>>63 != 0 {
			t.Errorf("write %d is %+v, want seq and ack %v", i, n, want)
		}
	}
	if kept := r.counter("reply_bytes"); kept != 0 {
		t.Errorf("the server keeps %d bytes after Close", kept)
	}
}

func TestTLS(t *testing.T) {
	authority, r := testenv.NewAuthority(t), newRig(t, kvserver.Config{})
	secure := r.nodeAt("127.0.0.1:0", &oncrpc.Server{TLS: &tls.Config{Certificates: []tls.Certificate{authority.Issue(t, "server").Certificate}}})
	trusting := kvprog.Dialer{RPC: oncrpc.Dialer{TLS: &tls.Config{RootCAs: authority.Pool}}}
	mustAppend(t, dial(t, trusting, "tcp", secure.address), "x")

	if _, err := dial(t, kvprog.Dialer{Scheme: kvprog.SchemeDRC}, "tcp", secure.address).Put(patient(t), "k", nil); !errors.Is(err, oncrpc.ErrAuthTooWeak) {
		t.Errorf("clear text to a secure server: %v", err)
	}
	if _, err := dial(t, trusting, "tcp", r.node().address).Put(patient(t), "k", nil); !errors.Is(err, oncrpc.ErrNotSent) || len(r.writes()) != 1 {
		t.Errorf("TLS to a server without it: %v", err)
	}
	if _, err := trusting.NewClient("udp", secure.address); err == nil {
		t.Error("TLS on UDP was accepted")
	}
}

// abandon appends value, and gives up once f has handled the write.
func abandon(t *testing.T, r *rig, c *kvprog.Client, value string, f fault) {
	t.Helper()
	ctx, giveUp := context.WithCancel(patient(t))
	r.inject(func(call *oncrpc.Call, run func() error) error {
		defer giveUp()
		return f(call, run)
	})
	if _, err := c.Append(ctx, "k", []byte(value)); !errors.Is(err, kvprog.ErrUnknownOutcome) {
		t.Fatalf("an abandoned write returned %v", err)
	}
}
