package kvprog_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestRecipesInTheDocsAreTheTestedOnes(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		check(t, err)
		return strings.ReplaceAll(string(text), "\r", "")
	}
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../docs/recipes.md"), -1)
	if len(blocks) != 2 {
		t.Fatalf("the page has %d recipes", len(blocks))
	}
	for _, block := range blocks {
		if !strings.Contains(read("example_recipes_test.go"), block[1]) {
			t.Errorf("this is not in example_recipes_test.go:\n%s", block[1])
		}
	}
}

// runInDoubt runs a write, and tells its client that the outcome is unknown.
func runInDoubt(call *oncrpc.Call, run func() error) error {
	start := call.Reply.Len()
	run()
	call.Reply.Reset(call.Reply.Bytes()[:start])
	return refuse(kvprog.KV_UNKNOWN)(call, run)
}

// contend has four clients do some work ten times each, while writes meet faults.
func contend(t *testing.T, scheme kvprog.Scheme, work func(kv *kvprog.Client, name string) error) *kvprog.Client {
	r := newRig(t, kvserver.Config{})
	r.inject(slices.Repeat([]fault{loseReply, runInDoubt, loseCall, refuse(kvprog.KV_UNKNOWN)}, 10)...)
	address := r.node().address
	var clients sync.WaitGroup
	for i := range 4 {
		kv := dial(t, eager(scheme), "udp", address)
		clients.Go(func() {
			for range 10 {
				if err := work(kv, fmt.Sprint("client ", i)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	clients.Wait()
	return dial(t, eager(scheme), "udp", address)
}

func TestCounterRecipeCountsEachAdditionOnce(t *testing.T) {
	ctx := patient(t)
	kv := contend(t, kvprog.SchemeSession, func(kv *kvprog.Client, _ string) error {
		_, err := Add(ctx, kv, "k", 2)
		return err
	})
	wantValue(t, kv, "80")
}

func TestLockRecipeHasOneHolderAtATime(t *testing.T) {
	for _, scheme := range schemes {
		t.Run(string(scheme), func(t *testing.T) {
			t.Parallel()
			ctx := patient(t)
			var holders atomic.Int32
			var lastToken atomic.Uint64
			contend(t, scheme, func(kv *kvprog.Client, name string) error {
				token, err := Lock(ctx, kv, "lock", name)
				if err != nil {
					return err
				}
				former := lastToken.Swap(token)
				if holders.Add(1) != 1 || token <= former {
					return fmt.Errorf("%s shares the lock, or its token %d is not above %d", name, token, former)
				}
				// A former holder's late Unlock must not free the lock.
				for Unlock(ctx, kv, "lock", former) != nil && ctx.Err() == nil {
				}
				time.Sleep(time.Millisecond)
				if entry, err := kv.Get(ctx, "lock"); err != nil || entry.Revision != token {
					return fmt.Errorf("%s has lost the lock to %q (%v)", name, entry.Value, err)
				}
				holders.Add(-1)
				for Unlock(ctx, kv, "lock", token) != nil && ctx.Err() == nil {
				}
				return nil
			})
		})
	}
}
