package calllog

import (
	"io"
	"log/slog"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestLines(t *testing.T) {
	first, second, unnamed := oncrpc.Proc{Program: 1}, oncrpc.Proc{Program: 2}, oncrpc.Proc{Program: 3, Version: 4, Procedure: 5}
	var text strings.Builder
	calls := New(slog.New(slog.NewTextHandler(&text, nil)), map[oncrpc.Proc]string{first: "FIRST"}, map[oncrpc.Proc]string{second: "SECOND"})
	calls.Status = func(e *oncrpc.Exchange) string { return string(e.Results) }
	for _, e := range []oncrpc.Exchange{
		{Proc: first, Reply: []byte{}, Outcome: oncrpc.Executed},
		{Proc: second, Reply: []byte{}, Results: []byte("OWN"), Principal: "a\nb", Outcome: oncrpc.Replayed},
		{Proc: unnamed, Reply: []byte{}, Err: oncrpc.ErrProcUnavail, Outcome: oncrpc.Refused("PROC_UNAVAIL")},
		{Proc: first, Err: oncrpc.ErrDrop, Outcome: oncrpc.Dropped},
	} {
		e.Peer = oncrpc.Peer{Transport: oncrpc.UDP, Addr: netip.MustParseAddrPort("127.0.0.1:700")}
		e.XID = 10
		e.Received = e.Answered.Add(-time.Millisecond)
		calls.Observe(&e)
	}
	calls.Close()
	const want = `level=INFO msg=call peer="udp 127.0.0.1:700" xid=0x0000000a procedure=FIRST status=SUCCESS outcome=executed took=1ms
level=INFO msg=call peer="udp 127.0.0.1:700" xid=0x0000000a procedure=SECOND status=OWN outcome=replayed took=1ms principal="a\nb"
level=INFO msg=call peer="udp 127.0.0.1:700" xid=0x0000000a procedure=3/4/5 status=PROC_UNAVAIL outcome=refused took=1ms
level=INFO msg=call peer="udp 127.0.0.1:700" xid=0x0000000a procedure=FIRST status=none outcome=dropped took=1ms
`
	if text.String() != want {
		t.Errorf("got:\n%swant:\n%s", &text, want)
	}
}

func TestStuckLoggerHoldsNoCallUp(t *testing.T) {
	r, w := io.Pipe()
	calls := New(slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelError})))
	for range 2 * backlog {
		calls.Observe(&oncrpc.Exchange{})
	}
	go func() {
		calls.Close()
		w.Close()
	}()
	text, _ := io.ReadAll(r)
	if lines := strings.Count(string(text), "msg=call "); lines < backlog || !strings.Contains(string(text), "left_out=") {
		t.Errorf("%d lines, and no count of the rest", lines)
	}
}

func TestEachObserverLinksOnlyWhatItNeeds(t *testing.T) {
	for pkg, unwanted := range map[string][]string{
		".":          {"kvprog", "prometheus", "gopacket"},
		"../capture": {"kvprog", "prometheus"},
		"../metrics": {"kvprog", "gopacket"},
	} {
		deps, err := exec.Command("go", "list", "-deps", pkg).Output()
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range unwanted {
			if strings.Contains(string(deps), "/"+name) {
				t.Errorf("%s links %s", pkg, name)
			}
		}
	}
}

func TestNoLoggerMeansTheDefault(t *testing.T) {
	var text strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&text, nil)))
	calls := New(nil)
	calls.Observe(&oncrpc.Exchange{Reply: []byte{}})
	calls.Close()
	if !strings.Contains(text.String(), "status=SUCCESS") {
		t.Errorf("got %q", &text)
	}
}
