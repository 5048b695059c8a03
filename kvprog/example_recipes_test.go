package kvprog_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
)

// Add adds n to the counter at key, and returns the sum. A missing key counts as 0.
func Add(ctx context.Context, kv *kvprog.Client, key string, n int64) (int64, error) {
	for {
		var count int64
		entry, err := kv.Get(ctx, key)
		if err == nil {
			count, err = strconv.ParseInt(string(entry.Value), 10, 64)
		}
		if err != nil && !errors.Is(err, kvprog.KV_NOENT) {
			return 0, err
		}
		_, err = kv.Swap(ctx, key, entry.Revision, strconv.AppendInt(nil, count+n, 10))
		if err == nil {
			return count + n, nil
		}
		// Only a conflict says that the write did not run, and never will.
		if !errors.Is(err, kvprog.KV_CONFLICT) {
			return 0, err
		}
	}
}

// Lock waits until owner holds the lock at key, and returns the lock's token.
func Lock(ctx context.Context, kv *kvprog.Client, key, owner string) (token uint64, err error) {
	for {
		entry, err := kv.Get(ctx, key)
		switch holder := string(entry.Value); {
		case err != nil && !errors.Is(err, kvprog.KV_NOENT):
			return 0, err
		case holder == owner:
			return entry.Revision, nil
		case holder != "":
			time.Sleep(20 * time.Millisecond)
			continue
		}
		// Whether this wins, loses or cannot tell, the next read shows who holds the lock.
		_, err = kv.Swap(ctx, key, entry.Revision, []byte(owner))
		if err != nil && !errors.Is(err, kvprog.KV_CONFLICT) && !errors.Is(err, kvprog.ErrUnknownOutcome) {
			return 0, err
		}
	}
}

// Unlock frees the lock, unless it has changed hands since the token was given.
func Unlock(ctx context.Context, kv *kvprog.Client, key string, token uint64) error {
	_, err := kv.Swap(ctx, key, token, nil)
	if errors.Is(err, kvprog.KV_CONFLICT) {
		return nil
	}
	return err
}

// A counter and a lock, each made of Get and Swap.
func Example_recipes() {
	address, stop := startServer()
	defer stop()
	kv, err := kvprog.NewClient("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	defer kv.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()

	token, err := Lock(ctx, kv, "locks/printer", "host-1/4711")
	if err != nil {
		log.Fatal(err)
	}
	defer Unlock(ctx, kv, "locks/printer", token)
	fmt.Println(Add(ctx, kv, "pages", 3))
	fmt.Println(Add(ctx, kv, "pages", 4))
	// Output:
	// 3 <nil>
	// 7 <nil>
}
