package store

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// traffic makes the commands of careless clients on a bad network: copies come
// late and out of order, writes are abandoned, and clients fall silent.
type traffic struct {
	*rand.Rand
	model  *model
	sent   []machine.Command
	ids    []machine.ClientID
	keeper uint64
	ticks  int // still to come, in a silence
}

var modelKeys = []string{"a", "b", "ab", "\xff", "a\x00", ""}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func (g *traffic) next() machine.Command {
	c := machine.Command{Limits: machine.Limits{Bytes: pick[uint64](g.Rand, 70, 70, 30), ReplyBytes: 40, Clerks: 3, Sessions: 3}}
	recent := g.ids[max(0, len(g.ids)-3):]
	client := machine.ClerkID(g.Uint64N(4))
	if len(recent) > 0 && g.IntN(2) == 0 {
		client = pick(g.Rand, recent...)
	}

	switch n := g.IntN(100); {
	case g.ticks > 0 || n < 5:
		g.ticks--
		if g.ticks < 0 {
			g.ticks = pick(g.Rand, 0, 0, 2, 6)
			g.keeper += pick[uint64](g.Rand, 0, 0, 0, 1)
		}
		c.Kind, c.Keeper = machine.TICK, g.keeper
	case n < 35 && len(g.sent) > 0:
		c = g.sent[max(0, len(g.sent)-1-g.IntN(pick(g.Rand, 3, 40)))]
		if g.IntN(8) == 0 {
			c.Write = machine.Write{} // settling an abandoned write
		}
	case n < 39:
		c.Kind, c.Count, c.Client = machine.OPEN, 1+g.Uint32N(3), machine.SessionID([16]byte{byte(len(g.ids)), byte(len(g.ids) >> 8)})
		g.ids = append(g.ids, c.Client)
	case n < 41 && client.Session:
		c.Kind, c.Client = machine.CLOSE, client
	case n < 47:
		c.Kind, c.Client, c.Ack = machine.RENEW, client, g.lastSeq(client, 0)
	case n < 49:
		c.Kind, c.Count = machine.RESERVE_IDS, 5
	case n < 60:
		c.Kind, c.Write = machine.WRITE, g.write()
	default:
		c.Kind, c.Client, c.Write = machine.NUMBERED_WRITE, client, g.write()
		if client.Session {
			c.Slot = g.Uint32N(3)
		}
		last := g.lastSeq(client, c.Slot)
		c.Seq, c.Ack = pick(g.Rand, last+1, last+1, last+1, last+1, last+1, last+2, last, 0), g.Uint64N(last+1)
		g.sent = append(g.sent, c)
		if g.IntN(5) == 0 {
			return g.next() // delayed: only its copies arrive
		}
	}
	c.Room = pick[uint32](g.Rand, 1000, 1000, 24)
	return c
}

func (g *traffic) lastSeq(id machine.ClientID, slot uint32) uint64 {
	if c := g.model.clients[id]; c != nil && int(slot) < len(c.slots) {
		return c.slots[slot].seq
	}
	return 0
}

func (g *traffic) write() machine.Write {
	op := pick(g.Rand, kvprog.KV_OP_PUT, kvprog.KV_OP_APPEND, kvprog.KV_OP_APPEND, kvprog.KV_OP_DELETE, kvprog.KV_OP_CREATE, kvprog.KV_OP_SWAP)
	w := machine.Write{Op: int32(op), Key: pick(g.Rand, modelKeys...)}
	if op != kvprog.KV_OP_DELETE {
		w.Value = bytes.Repeat([]byte{'a' + byte(g.IntN(26))}, g.IntN(12))
	}
	switch op {
	case kvprog.KV_OP_CREATE:
		w.Verifier[0] = byte(g.IntN(2))
	case kvprog.KV_OP_SWAP:
		w.Revision = pick(g.Rand, g.model.data[w.Key].revision, 0, 1)
	}
	return w
}

// A subject is a machine and its storage. settle is called between commands,
// now and then, and returns what a reader then sees.
type subject struct {
	apply  func(*machine.Command, *machine.Result) error
	settle func() (View, Stats)
}

func memorySubject(t *testing.T, _ *rand.Rand) subject {
	m := NewMemory(0)
	return subject{
		func(c *machine.Command, r *machine.Result) error { return m.Commit(t.Context(), c, r) },
		func() (View, Stats) { stats := m.Stats(); return must(m.Read(t.Context())), stats },
	}
}

// diskSubject also restarts, and moves its state through a backup.
func diskSubject(t *testing.T, r *rand.Rand) subject {
	options := Options{FS: vfs.NewMem()}
	d := must(OpenDisk("/data", options))
	t.Cleanup(func() { check(d.Close()) })
	return subject{
		func(c *machine.Command, r *machine.Result) error { return d.Apply(c, r) },
		func() (View, Stats) {
			check(d.Flush(true))
			switch r.IntN(20) {
			case 0:
				check(d.Close())
				d = must(OpenDisk("/data", options))
			case 1:
				check(d.Install(bytes.NewReader(backupOf(d))))
			}
			return must(d.Snapshot()), d.Stats()
		},
	}
}

func TestMachineAgreesWithModel(t *testing.T) {
	for name, open := range map[string]func(*testing.T, *rand.Rand) subject{"memory": memorySubject, "disk": diskSubject} {
		t.Run(name, func(t *testing.T) {
			seen := map[string]bool{}
			for seed := range uint64(12) {
				r := rand.New(rand.NewPCG(seed, 0))
				t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { runModel(t, r, open(t, r), seen) })
			}
			// Or the traffic is too tame to show anything.
			for _, want := range []string{
				"KV_OK", "KV_NOENT", "KV_EXIST", "KV_CONFLICT", "KV_NOSPACE", "KV_INVAL", "KV_USE_TCP", "KV_UNAVAILABLE",
				"KV_STALE", "KV_MISORDERED", "KV_FALSE_RETRY", "KV_BADSESSION", "KV_BADSLOT", "REPLAYED", "expiry",
			} {
				if !seen[want] {
					t.Errorf("no run met %s", want)
				}
			}
		})
	}
}

func runModel(t *testing.T, r *rand.Rand, s subject, seen map[string]bool) {
	m := newModel()
	g := traffic{Rand: r, model: m}
	var result machine.Result
	ran := map[string]bool{} // the numbers under which a session's write has changed the data
	for step := range 1500 {
		c, revision := g.next(), m.revision
		check(s.apply(&c, &result))
		got := reply{kvprog.KVStatus(result.Status), result.Number, string(result.Value)}
		if want := m.apply(&c); got != want {
			t.Fatalf("step %d: %+v\ngot  %+v\nwant %+v", step, c, got, want)
		}
		seen[got.Status.String()], seen[result.Origin.String()] = true, true

		if number := fmt.Sprint(c.Client, c.Slot, c.Seq); c.Client.Session && got.Number > revision {
			if ran[number] {
				t.Fatalf("step %d: %+v ran twice", step, c)
			}
			ran[number] = true
		}
		if r.IntN(10) == 0 {
			view, stats := s.settle()
			gotState := describe(view, stats)
			view.Release()
			if want := m.describe(); gotState != want {
				t.Fatalf("step %d:\ngot  %s\nwant %s", step, gotState, want)
			}
			seen["expiry"] = seen["expiry"] || stats.Expiries > 0
		}
	}
}

func describe(view View, s Stats) string {
	var keys []string
	check(view.Keys("", func(key string) bool { keys = append(keys, key); return true }))
	text := fmt.Sprintf("%q %v", keys, []uint64{s.Keys, s.Bytes, s.Revision, view.LastID(), s.Clerks, s.Sessions, s.ReplyBytes})
	for _, key := range modelKeys {
		value, info, err := view.Get(nil, key, kvprog.KV_MAX_VALUE)
		check(err)
		text += fmt.Sprintf(" %q@%d", value, info.Revision)
	}
	return text
}

func (m *model) describe() string {
	clerks, sessions, replyBytes := m.census()
	text := fmt.Sprintf("%q %v", slices.Sorted(maps.Keys(m.data)),
		[]uint64{uint64(len(m.data)), dataBytes(m.data), m.revision, m.id, clerks, sessions, replyBytes})
	for _, key := range modelKeys {
		text += fmt.Sprintf(" %q@%d", m.data[key].value, m.data[key].revision)
	}
	return text
}
