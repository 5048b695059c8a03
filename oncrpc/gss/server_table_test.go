package gss

import (
	"net/netip"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/gss/internal/krb5"
)

func TestATokenIsAReplayForAsLongAsItsTimeCouldPass(t *testing.T) {
	table, start := newTable(100, 1000), time.Now()
	here := creation{netip.MustParseAddr("127.0.0.1"), 1}
	add := func(id byte, by creation, after time.Duration) *serverContext {
		c, _ := table.add(&krb5.Accepted{ID: tokenID{id}, Expires: start.Add(time.Hour)}, by, start.Add(after))
		return c
	}
	first := add(1, here, 0)
	if add(1, creation{netip.MustParseAddr("127.0.0.2"), 1}, 0) != nil {
		t.Error("another host got the context")
	}

	// The first use may have come as early as the clocks allow, and a replay as late.
	const latest = 2 * krb5.MaxSkew
	table.remove(first)
	if add(2, here, latest).handle == first.handle {
		t.Error("two contexts have one handle")
	}
	if add(1, here, latest) != nil {
		t.Error("a replay brought back a destroyed context")
	}
	add(3, here, latest+time.Second)
	if _, known := table.tokens[tokenID{1}]; known {
		t.Error("a token is remembered for longer than it can pass")
	}
}

func TestRepliesThatAreNotKept(t *testing.T) {
	for name, c := range map[string]struct {
		size    int
		err     error
		removed bool
		kept    bool
	}{
		"the longest":          {size: maxKeptSize, kept: true},
		"a longer one":         {size: maxKeptSize + 4},
		"none":                 {err: oncrpc.ErrDrop},
		"of a removed context": {size: 4, removed: true},
	} {
		table := newTable(1, 1<<20)
		context, _ := table.add(new(krb5.Accepted), creation{}, time.Now())
		if c.removed {
			table.remove(context)
		}
		var call oncrpc.Call
		call.Reply.FixedOpaque(make([]byte, c.size))
		table.keepReply(context, callID{}, &call, c.err)
		if bytes := table.replyBytes.Load(); (bytes > 0) != c.kept {
			t.Errorf("%s: %d bytes are kept", name, bytes)
		}
	}
}
