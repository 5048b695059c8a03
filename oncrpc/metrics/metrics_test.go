package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/hapax-rpc/hapax/oncrpc"
)

func scrape(t *testing.T, h http.Handler, wanted ...string) (page string) {
	t.Helper()
	response := httptest.NewRecorder()
	h.ServeHTTP(response, httptest.NewRequest("GET", "/metrics", nil))
	page = response.Body.String()
	for _, want := range wanted {
		if !strings.Contains(page, "\n"+want+"\n") {
			t.Errorf("no %s in\n%s", want, page)
		}
	}
	return page
}

func TestPeersCannotAddSeries(t *testing.T) {
	m := New(new(oncrpc.Server), map[oncrpc.Proc]string{{Program: 1, Version: 1}: "NULL"})
	for n := uint32(10); n < 110; n++ {
		for _, proc := range []oncrpc.Proc{{Program: n}, {Program: 1, Version: n}, {Program: 1, Version: 1, Procedure: n}} {
			m.Observe(&oncrpc.Exchange{Proc: proc, Reply: []byte{}, Err: oncrpc.ErrProcUnavail, Outcome: oncrpc.Refused("PROC_UNAVAIL")})
		}
	}
	page := scrape(t, m.Handler(), `hapax_calls_total{outcome="refused",procedure="other",status="PROC_UNAVAIL"} 300`)
	if n := strings.Count(page, "hapax_calls_total{"); n != 1 {
		t.Errorf("%d series in\n%s", n, page)
	}
}

func TestTwoServersInAProgramsOwnRegistry(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, name := range []string{"a", "b"} {
		m := New(new(oncrpc.Server), map[oncrpc.Proc]string{{}: "GET"})
		m.Status = func(e *oncrpc.Exchange) string { return string(e.Results) }
		prometheus.WrapRegistererWith(prometheus.Labels{"server": name}, registry).MustRegister(m)
		m.Observe(&oncrpc.Exchange{Reply: []byte{}, Results: []byte("NOENT"), Outcome: oncrpc.Replayed})
	}
	scrape(t, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		`hapax_calls_total{outcome="replayed",procedure="GET",server="a",status="NOENT"} 1`,
		`hapax_call_duration_seconds_count{procedure="GET",server="b"} 1`,
		`hapax_connections{server="b"} 0`)
}

func TestADroppedCallIsCountedButNotTimed(t *testing.T) {
	m := New(new(oncrpc.Server))
	m.Observe(&oncrpc.Exchange{Err: oncrpc.ErrDrop, Outcome: oncrpc.Dropped})
	if page := scrape(t, m.Handler(), `hapax_calls_total{outcome="dropped",procedure="other",status="none"} 1`); strings.Contains(page, "hapax_call_duration") {
		t.Errorf("it has a duration in\n%s", page)
	}
}

// stuck is a collector of the program's own, whose Collect waits for its turn.
type stuck struct {
	prometheus.Collector
	turn chan struct{}
}

func (s stuck) Collect(out chan<- prometheus.Metric) {
	<-s.turn
	s.Collector.Collect(out)
}

func TestThePageHasMoreCollectorsAndFewScrapesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		own := stuck{gauge("own", "", func() int { return 7 }), make(chan struct{})}
		h := New(new(oncrpc.Server)).Handler(own)
		var scrapes sync.WaitGroup
		for range maxScrapes {
			scrapes.Go(func() { scrape(t, h, "own 7") })
		}
		synctest.Wait()
		if page := scrape(t, h); !strings.Contains(page, "Limit of concurrent requests") {
			t.Errorf("one scrape more got\n%s", page)
		}
		close(own.turn)
		scrapes.Wait()
	})
}
