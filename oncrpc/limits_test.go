package oncrpc_test

import (
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestMaxRecord(t *testing.T) {
	each(t, streams, func(t *testing.T, network string, s *oncrpc.Server) {
		r := start(t, s)
		p := r.dial(network)
		p.send(message(1, procNull, zeros[:oncrpc.DefaultMaxRecord-40]))
		p.expect(1)
		p.write(slices.Concat(records(message(2, procNull, nil)), word(1<<31|oncrpc.DefaultMaxRecord+1)))
		p.expect(2)
		p.expectClose()
		if r.log.count("too large") != 1 {
			t.Error("the log does not say why")
		}
	})
}

func TestARecordOverTheLimitDestroysNoEarlierReply(t *testing.T) {
	r := start(t, &oncrpc.Server{MaxRecord: 1000})
	p := r.dial("tcp")
	p.send(message(1, procLateZeros, word(256<<10)), message(2, procNull, zeros[:1000]))
	eventually(t, "the second is refused", func() bool { return r.log.count("too large") == 1 })
	p.send(message(3, procNull, nil)) // a close with this unread would be a reset
	r.open()
	p.expect(1)
	if _, err := p.next(); err != io.EOF {
		t.Errorf("the connection ended with %v", err)
	}
}

func TestMaxConns(t *testing.T) {
	r := start(t, &oncrpc.Server{MaxConns: 2})
	first, second := r.dial("tcp"), r.dial("tcp")
	first.ping()
	second.ping()
	r.dial("tcp").expectClose()
	first.Close()
	eventually(t, "a place is free", func() bool { return r.Stats().Conns == 1 })
	r.dial("tcp").ping()
	second.ping()
}

func TestMaxCalls(t *testing.T) {
	r := start(t, &oncrpc.Server{MaxCalls: 8})
	p := r.dial("udp")
	for xid := range uint32(8) {
		p.send(message(xid, procBlock, opaque("")))
		<-r.entered
	}
	var ninths []chan error
	for _, network := range networks {
		c := r.client(network, oncrpc.Dialer{Retransmit: time.Millisecond})
		ninths = append(ninths, expectEcho(bounded(t), c, ""))
	}
	eventually(t, "further calls are dropped", func() bool { return r.log.count("too many calls") == 5 })
	if r.Stats().Calls != 8 || len(ninths[0])+len(ninths[1])+len(ninths[2]) > 0 {
		t.Error("a ninth call was answered")
	}
	r.open()
	for _, done := range ninths {
		must(t, <-done)
	}
}

func TestAStreamWaitsForRoomAndLosesNothing(t *testing.T) {
	for _, quick := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, &oncrpc.Server{Quick: quick, MaxCalls: 4})
			dial := r.listenOnPipes()
			var peers []*peer
			for range 6 {
				peers = append(peers, dial())
				peers[len(peers)-1].send(message(1, procBlock, opaque("")))
			}
			time.Sleep(time.Hour)
			if len(r.entered) != 4 {
				t.Errorf("%d calls run", len(r.entered))
			}
			r.open()
			for _, p := range peers {
				p.expect(1)
			}
		})
	}
}

// flood has each of some connections send 1 MiB calls that block, for as long as they are read.
func flood(r *rig, conns int) {
	dial := r.listenOnPipes()
	record := records(message(1, procBlock, opaque(string(zeros[:1<<20-44]))))
	for range conns {
		p := dial()
		go func() {
			for range 20 {
				p.Write(record)
			}
		}()
	}
	time.Sleep(time.Hour)
}

func TestTheArgumentsOfOneConnectionAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{MaxBuffered: 64 << 20})
		flood(r, 1)
		if stats := r.Stats(); stats.Calls != 4 || stats.Buffered != 2<<20 { // one waits, and one is held
			t.Errorf("got %+v", stats)
		}
	})
}

func TestTheArgumentsOfAllCallsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{MaxBuffered: 16 << 20})
		flood(r, 40)
		stats := r.Stats()
		if held := stats.Calls<<20 + stats.Buffered; held < 14<<20 || held > 19<<20 || stats.Conns != 40 {
			t.Errorf("got %+v", stats)
		}
	})
}

func TestDatagramsWithLongArgumentsAreDroppedAtTheBound(t *testing.T) {
	r := start(t, &oncrpc.Server{MaxBuffered: 256 << 10})
	p := r.dial("udp")
	for xid := range uint32(5) {
		p.send(message(xid, procBlock, opaque(string(zeros[:56<<10-44]))))
		eventually(t, "it is read", func() bool { return len(r.entered)+r.log.count("too many calls") > int(xid) })
	}
	if len(r.entered) != 4 {
		t.Errorf("%d calls run", len(r.entered))
	}
}

func TestManyLongCallsPassThroughASmallBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{MaxBuffered: 4 << 20})
		dial := r.listenOnPipes()
		record := records(message(1, procNull, zeros[:1<<20]))
		var clients sync.WaitGroup
		for range 30 {
			p := dial()
			clients.Go(func() {
				for piece := range slices.Chunk(record, 100<<10) {
					time.Sleep(300 * time.Millisecond)
					p.write(piece)
				}
				p.expect(1)
			})
		}
		clients.Wait()
	})
}

func TestLargeRepliesWaitForAClientThatReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{MaxBuffered: 4 << 20})
		dial := r.listenOnPipes()
		reading, stalled := dial(), dial()
		for _, p := range []*peer{reading, stalled} {
			p.send(slices.Repeat([][]byte{message(1, procLateZeros, word(1<<20))}, 20)...)
		}
		synctest.Wait()
		r.open()
		for range 20 {
			time.Sleep(100 * time.Millisecond)
			reading.expect(1)
		}
		synctest.Wait()
		if r.Stats().Conns != 1 {
			t.Error("the client that never read is still waited for")
		}
	})
}

func TestOneConnectionGetsAQuarterOfTheCalls(t *testing.T) {
	each(t, streams, func(t *testing.T, network string, s *oncrpc.Server) {
		s.MaxCalls = 16
		r := start(t, s)
		p := r.dial(network)
		p.send(slices.Repeat([][]byte{message(1, procBlock, opaque(""))}, 100)...)
		eventually(t, "four calls run", func() bool { return len(r.entered) >= 4 })
		r.dial(network).ping()
		if len(r.entered) != 4 {
			t.Errorf("%d calls run", len(r.entered))
		}
		r.open()
		for range 100 {
			p.expect(1)
		}
	})
}

func TestAClientThatDoesNotReadIsHeldBackAndLosesNothing(t *testing.T) {
	for _, network := range streams {
		r := start(t, &oncrpc.Server{Quick: true})
		p := r.dial(network)
		p.send(slices.Repeat([][]byte{message(1, procZeros, word(1<<20))}, 100)...)
		eventually(t, "replies wait", func() bool { return r.Stats().Buffered > 0 })
		for range 2 * runtime.GOMAXPROCS(0) {
			r.dial(network).ping()
		}
		if held := r.Stats().Buffered; held > 2<<20 {
			t.Errorf("%s: the server holds %d bytes", network, held)
		}
		for range 100 {
			p.expect(1)
		}
		eventually(t, "nothing is held", func() bool { return r.Stats().Buffered == 0 })
	}
}

func TestMaxBufferedClosesTheLongestStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{Quick: true, MaxBuffered: 4 << 20})
		dial := r.listenOnPipes()
		record := records(message(1, procNull, zeros[:1<<20-40]))
		const missing = 100
		var stalled []*peer
		for i := range 4 {
			stalled = append(stalled, dial())
			stalled[i].write(record[:len(record)-missing])
			time.Sleep(2 * time.Second)
		}
		if stats := r.Stats(); stats.Conns != 4 || stats.Buffered != 4<<20 {
			t.Fatalf("at the limit, not past it, the server has %+v", stats)
		}
		stalled[0].write(zeros[:1]) // a trickle is no progress
		synctest.Wait()
		newcomer := dial()
		newcomer.write(record)
		newcomer.expect(1)
		for _, p := range stalled[1:] {
			p.write(zeros[:missing])
			p.expect(1)
		}
		stalled[0].expectClose()
	})
}

func TestAWaitForRoomDoesNotCountAgainstARecordsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{MaxBuffered: 4 << 20})
		flood(r, 5)
		p := r.listenOnPipes()()
		done := inBackground(func() error {
			for piece := range slices.Chunk(records(message(1, procNull, zeros[:200<<10])), 50<<10) {
				if _, err := p.Write(piece); err != nil {
					return err
				}
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		})
		time.Sleep(10 * oncrpc.DefaultRecordTimeout)
		if len(done) > 0 {
			t.Fatalf("the record did not wait: %v", <-done)
		}
		r.open()
		must(t, <-done)
		p.expect(1)
	})
}

func TestClientsThatNeverReadCannotTakeTheMemory(t *testing.T) {
	each(t, []string{"unix"}, func(t *testing.T, network string, s *oncrpc.Server) {
		s.MaxBuffered = 8 << 20
		r := start(t, s)
		for range 40 {
			r.dial(network).send(message(1, procZeros, word(1<<20)), message(2, procZeros, word(1<<20)))
		}
		eventually(t, "most are closed", func() bool {
			stats := r.Stats()
			return r.log.count("to free memory") > 0 && stats.Conns <= 8 && stats.Buffered <= s.MaxBuffered
		})
		if _, err := echo(bounded(t), r.client(network, oncrpc.Dialer{}), procEcho, strings.Repeat("x", 1<<20)); err != nil {
			t.Error(err)
		}
	})
}

func TestHeldCallsDoNotAllMakeTheirRepliesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, &oncrpc.Server{Quick: true, MaxBuffered: 16 << 20})
		dial := r.listenOnPipes()
		var peers []*peer
		for range 100 {
			peers = append(peers, dial())
			peers[len(peers)-1].ping() // so that a short reply is expected
		}
		for _, p := range peers {
			p.send(message(1, procZeros, word(1<<20)))
			synctest.Wait()
		}
		for range 100 {
			time.Sleep(10 * time.Millisecond)
			synctest.Wait()
			if held := r.Stats().Buffered; held > 20<<20 {
				t.Fatalf("the server holds %d MiB", held>>20)
			}
		}
	})
}

func inUse() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&m)
	return int(m.HeapInuse + m.StackInuse)
}

func TestAReaderKeepsNoMemoryOfLongReplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dial := newRig(t, &oncrpc.Server{Quick: true}).listenOnPipes()
		before := inUse()
		for range 40 {
			p := dial()
			p.send(slices.Repeat([][]byte{message(1, procZeros, word(1<<20))}, 3)...)
			p.expect(1) // the second is then made by the reader of held calls, and the third waits
		}
		synctest.Wait()
		if inUse()-before > 70<<20 {
			t.Errorf("40 replies of 1 MiB take %d MiB", (inUse()-before)>>20)
		}
	})
}

func TestAnnouncedRecordsCostNothing(t *testing.T) {
	r := start(t, &oncrpc.Server{Quick: true})
	const conns = 1000
	before := inUse()
	for range conns {
		r.dial("tcp").write(append(word(1<<31|oncrpc.DefaultMaxRecord), 0))
	}
	eventually(t, "all are read", func() bool { return r.Stats().Buffered >= 2*conns })
	if grown := inUse() - before; grown > 20<<20 || r.Stats().Conns != conns {
		t.Errorf("%d stalled connections take %d MiB", r.Stats().Conns, grown>>20)
	}
}

// closesAt checks that the server's one connection lasts exactly so long.
func closesAt(t *testing.T, r *rig, d time.Duration) {
	t.Helper()
	time.Sleep(d - time.Millisecond)
	synctest.Wait()
	if r.Stats().Conns != 1 {
		t.Fatalf("closed before %v", d)
	}
	time.Sleep(time.Millisecond)
	synctest.Wait()
	if r.Stats().Conns != 0 {
		t.Fatalf("still open after %v", d)
	}
}

func TestTimeouts(t *testing.T) {
	for name, test := range map[string]func(*testing.T, *rig, *peer){
		"idle": func(t *testing.T, r *rig, p *peer) {
			time.Sleep(oncrpc.DefaultIdleTimeout / 2)
			p.ping()
			closesAt(t, r, oncrpc.DefaultIdleTimeout)
		},
		"a running call is not idleness": func(t *testing.T, r *rig, p *peer) {
			p.send(message(1, procBlock, opaque("")))
			time.Sleep(3 * oncrpc.DefaultIdleTimeout)
			r.open()
			p.expect(1)
		},
		"a record that trickles": func(t *testing.T, r *rig, p *peer) {
			p.write(word(1<<31 | 100))
			time.Sleep(oncrpc.DefaultRecordTimeout / 2)
			p.write([]byte{0})
			closesAt(t, r, oncrpc.DefaultRecordTimeout/2)
		},
		"each record has its own time": func(t *testing.T, r *rig, p *peer) {
			record := records(message(1, procNull, nil))
			p.write(record[:9])
			for range 5 {
				time.Sleep(oncrpc.DefaultRecordTimeout - time.Second)
				p.write(slices.Concat(record[9:], record[:9]))
				p.expect(1)
			}
		},
		"replies that are not taken": func(t *testing.T, r *rig, p *peer) {
			p.send(message(1, procNull, nil))
			closesAt(t, r, oncrpc.DefaultRecordTimeout)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, &oncrpc.Server{})
				test(t, r, r.listenOnPipes()())
			})
		})
	}
}

func TestTimeoutsOnRealSockets(t *testing.T) {
	start(t, &oncrpc.Server{IdleTimeout: time.Millisecond}).dial("tcp").expectClose()
	p := start(t, &oncrpc.Server{RecordTimeout: time.Millisecond}).dial("tcp")
	p.write(wire.AppendRecord(nil, zeros[:40])[:10])
	p.expectClose()
}
