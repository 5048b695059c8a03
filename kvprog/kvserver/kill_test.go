package kvserver

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
)

// serve starts a real server, and returns its address and a way to kill -9 it.
func serve(t *testing.T, hapax, dir string) (address string, kill func()) {
	cmd := exec.Command(hapax, "serve", "--listen", "127.0.0.1:0", "--rpcbind", "off", "--data", dir)
	cmd.Stderr = os.Stderr
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	check(cmd.Start())
	kill = sync.OnceFunc(func() { cmd.Process.Kill(); cmd.Wait() })
	t.Cleanup(kill)
	for lines.Scan() {
		if m := regexp.MustCompile(`listening on (\S+:\d+)`).FindStringSubmatch(lines.Text()); m != nil {
			return m[1], kill
		}
	}
	t.Fatal("the server did not start")
	return "", nil
}

// Sixteen writers, clerks and slots, append to four keys. Each takes its
// unanswered write to the next server.
func TestKillLoop(t *testing.T) {
	t.Parallel()
	const writers, keys, kills = 16, 4, 25
	hapax, dir := testenv.Hapax(t), t.TempDir()
	var session kvprog.KVSessionID
	var acked [writers]uint64
	var before sync.Map // for each token, the length of the value that its APPEND returned

	send := func(ctx context.Context, p peer, w int) bool {
		seq := acked[w] + 1
		token := fmt.Sprintf("%d.%d;", w, seq)
		write := appending(fmt.Sprint(w%keys), token)
		var got kvprog.KVResult
		var err error
		if w < writers/2 {
			got, err = p.KVClerkWrite(ctx, kvprog.KVClerkWriteArgs{Clerk: kvprog.KVClerk{ID: uint64(w), Seq: seq, Ack: seq - 1}, Write: write})
		} else {
			got, err = p.KVSessionWrite(ctx, kvprog.KVSlotWriteArgs{Session: session, Slot: uint32(w), Seq: seq, Write: write})
		}
		if err != nil {
			return false
		} else if got.Status != ok {
			t.Errorf("%s got %v", token, got.Status)
			return false
		}
		before.Store(token, len(got.Entry.Value))
		acked[w] = seq
		return true
	}

	var replays uint64
	for round := range kills {
		address, kill := serve(t, hapax, dir)
		p := dial(t, "tcp", address)
		if round == 0 {
			session = must(p.KVSessionOpen(t.Context(), writers)).Session.ID
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		var answers atomic.Int64
		var running sync.WaitGroup
		for w := range writers {
			running.Go(func() {
				for send(ctx, p, w) {
					if answers.Add(1) == int64(50+7*round) {
						go func() {
							replays += counterOf(must(p.KVStats(ctx)), "replays")
							kill()
							cancel()
						}()
					}
				}
			})
		}
		running.Wait()
		<-ctx.Done()
		cancel()
		p.rpc.Close()
	}

	address, _ := serve(t, hapax, dir)
	p := dial(t, "tcp", address)
	for w := range writers {
		send(t.Context(), p, w)
	}
	var found [writers]uint64
	for key := range keys {
		offset := 0
		for token := range strings.SplitAfterSeq(string(must(p.KVGet(t.Context(), kvprog.KVKey(fmt.Sprint(key)))).Entry.Value), ";") {
			var w, seq uint64
			if _, err := fmt.Sscanf(token, "%d.%d;", &w, &seq); err != nil {
				continue // the nothing after the last one
			}
			if told, _ := before.Load(token); seq != found[w]+1 || told != offset {
				t.Fatalf("%s follows write %d, at %d; its writer was told %v", token, found[w], offset, told)
			}
			found[w], offset = seq, offset+len(token)
		}
	}
	if found != acked {
		t.Errorf("the store has %v writes; %v were acknowledged", found, acked)
	}
	t.Logf("%d kills, %d replays; writes: %v", kills, replays, found)
}
