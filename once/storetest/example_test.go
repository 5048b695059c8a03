package storetest_test

import (
	"context"
	"testing"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/once/storetest"
)

// This example checks the store in memory. A test of another store looks the same.
func Example() {
	// In a test file, this is: func TestStore(t *testing.T)
	_ = func(t *testing.T) { storetest.Run(t, inMemory) }
	// Output:
}

func inMemory(*testing.T) storetest.Subject {
	store := new(once.MemoryStore)
	count := 0
	return storetest.Subject{
		Store: store,
		Increment: func(ctx context.Context) error {
			count++
			store.OnRollback(ctx, func() { count-- })
			return nil
		},
		Count: func() (int, error) { return count, nil },
	}
}
