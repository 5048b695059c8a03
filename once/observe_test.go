package once_test

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/calllog"
)

func TestCallLogNamesTheCallInsideTheEnvelope(t *testing.T) {
	var text bytes.Buffer
	log := calllog.New(slog.New(slog.NewTextHandler(&text, nil)), map[oncrpc.Proc]string{add: "ADD"})
	log.Status = func(e *oncrpc.Exchange) string {
		if e.Proc == add && bytes.Equal(e.Results, word(1)) {
			return "ONE"
		}
		return ""
	}
	r := &rig{t: t}
	r.during = func(*oncrpc.Call) error {
		if r.starts.Load() > 1 {
			return oncrpc.ErrGarbageArgs
		}
		return nil
	}
	s := r.newServer(once.Config{})
	s.Observer = log
	address := listen(t, s.Server)
	dialer := oncrpc.Dialer{Intercept: new(once.Sessions).Intercept}
	wantTotal(t, 1)(addThrough(t, dialer, "tcp", address))
	_, err := addThrough(t, dialer, "tcp", address)
	wantError(t, err, oncrpc.ErrGarbageArgs)
	check(t, s.Shutdown(t.Context()))
	log.Close()

	for _, want := range []string{"procedure=ADD status=ONE outcome=executed", "procedure=ADD status=GARBAGE_ARGS outcome=refused"} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("%q is not in\n%s", want, &text)
		}
	}
}
