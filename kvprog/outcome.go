package kvprog

import (
	"context"
	"errors"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// largeWrite is the most bytes of key and value that go by UDP. A larger
// datagram is lost with any of its fragments, and macOS will not send it.
const largeWrite = 8 << 10

// An outcome is how an attempt, or a whole request, ended.
type outcome[R any] struct {
	result R
	status KVStatus // meaningful if err is nil
	err    error
	node   int
	sends  int // transmissions
}

func (a outcome[R]) cause() error {
	if a.err != nil {
		return a.err
	}
	return a.status.err()
}

func (a outcome[R]) settled() bool { return a.err == nil && a.status.settles() }

// heard reports whether a server replied.
func (a outcome[R]) heard() bool {
	_, rejected := errors.AsType[*oncrpc.Error](a.err)
	return a.err == nil || rejected
}

// doubtful reports whether a server replied that it cannot tell what happened.
func (a outcome[R]) doubtful() bool {
	return a.status.doubtful() || errors.Is(a.err, oncrpc.ErrSystem)
}

// writeError is nil for a settled write, and else says whether it may have run.
func (a outcome[R]) writeError(ctx context.Context) error {
	rejected := a.err != nil && a.heard() && !a.doubtful() // by the RPC layer, as any copy would be
	switch {
	case a.settled():
		return nil
	case a.sends == 0, a.sends == 1 && rejected:
		return a.cause()
	}
	return unknownOutcome(a.cause(), ctx.Err())
}

func withStatus(result KVResult, err error) (KVResult, KVStatus, error) {
	return result, result.Status, err
}

func (w KVWrite) large() bool {
	return len(w.Put.Value)+len(w.Append.Value)+len(w.Create.Value)+len(w.Swap.Value) > largeWrite-KV_MAX_KEY
}
