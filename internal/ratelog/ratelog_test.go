package ratelog

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRepeatedComplaintsAreCountedAndNotPrinted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := slog.New(New(slog.NewTextHandler(&out, nil)))
		for i := range 100 {
			log.With("peer", i).Warn("again")
			log.Info("call")
		}
		log.Error("other")
		time.Sleep(period)
		log.Warn("again")
		for text, want := range map[string]int{"again": burst + 1, "call": 100, "other": 1, "suppressed=95": 1, "suppressed": 1} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%q is there %d times, want %d", text, got, want)
			}
		}
	})
}

func TestMessagesPastTheLimitShareOneCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := slog.New(New(slog.NewTextHandler(&out, nil)))
		for i := range maxKinds + 100 {
			log.Warn(strconv.Itoa(i))
		}
		if got := strings.Count(out.String(), "\n"); got != maxKinds+burst {
			t.Errorf("%d lines passed, want %d", got, maxKinds+burst)
		}
	})
}

func TestAHandlerIsLimitedOnlyOnce(t *testing.T) {
	if limited := New(slog.DiscardHandler); New(limited) != limited {
		t.Error("it has a second limit")
	}
}
