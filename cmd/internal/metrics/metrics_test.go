package metrics

import (
	"errors"
	"io"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func get(m *Metrics, path string) (int, string) {
	response := httptest.NewRecorder()
	m.ServeHTTP(response, httptest.NewRequest("GET", path, nil))
	return response.Code, response.Body.String()
}

func TestPeersCannotAddSeries(t *testing.T) {
	m := New(func() []kvserver.Counter { return nil }, nil)
	for n := uint32(10); n < 110; n++ {
		for _, proc := range []oncrpc.Proc{{Program: n}, {Program: kvprog.KV_PROG, Version: n}, {Program: kvprog.KV_PROG, Version: 1, Procedure: n}} {
			m.Observe(&oncrpc.Exchange{Proc: proc, Reply: []byte{}, Err: oncrpc.ErrProcUnavail, Outcome: oncrpc.Refused("PROC_UNAVAIL")})
		}
	}
	_, page := get(m, "/metrics")
	if want := `hapax_calls_total{outcome="refused",procedure="other",status="PROC_UNAVAIL"} 300`; !strings.Contains(page, want) || strings.Count(page, "hapax_calls_total{") != 1 {
		t.Errorf("want only %s in\n%s", want, page)
	}
}

func TestHealth(t *testing.T) {
	var trouble error
	m := New(func() []kvserver.Counter { return nil }, func() error { return trouble })
	if code, text := get(m, "/healthz"); code != 200 || text != "ok\n" {
		t.Errorf("healthy: %d %q", code, text)
	}
	trouble = errors.New("no leader")
	if code, text := get(m, "/healthz"); code != 503 || text != "no leader\n" {
		t.Errorf("unhealthy: %d %q", code, text)
	}
}

func TestStuckCallLogHoldsNoCallUp(t *testing.T) {
	r, w := io.Pipe()
	calls := NewCallLog(slog.New(slog.NewTextHandler(w, nil)))
	for range 2 * callLogBacklog {
		calls.Observe(&oncrpc.Exchange{})
	}
	go func() { calls.Close(); w.Close() }()
	text, _ := io.ReadAll(r)
	if lines := strings.Count(string(text), "msg=call "); lines < callLogBacklog || !strings.Contains(string(text), "left_out=") {
		t.Errorf("%d lines, and no count of the rest", lines)
	}
}
