package once_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

func listen(t *testing.T, server *oncrpc.Server) string {
	tcp, udp, err := oncrpc.Listen("127.0.0.1:0")
	check(t, err)
	go server.Serve(tcp)
	go server.ServePacket(udp)
	t.Cleanup(func() { server.Close() })
	return tcp.Addr().String()
}

func addThrough(t *testing.T, dialer oncrpc.Dialer, network, address string) (uint32, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	rpc := dialer.NewClient(network, address)
	defer rpc.Close()
	r := oncrpc.Request{Proc: add, Args: word(1)}
	err := rpc.Do(ctx, &r)
	return firstWord(r.Results), err
}

func TestOverSockets(t *testing.T) {
	for name, test := range map[string]struct {
		session bool
		network string
		rules   []string
	}{
		"stock on UDP":   {false, "udp", []string{"drop reply first=2", "duplicate call"}},
		"stock on TCP":   {false, "tcp", []string{"drop reply first=2", "duplicate call"}},
		"session on UDP": {true, "udp", []string{"drop reply proc=4 first=2", "new-port call", "new-xid call"}},
		"session on TCP": {true, "tcp", []string{"reset reply proc=4 first=2", "new-xid call"}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, quick := range []bool{false, true} {
				r := &rig{t: t}
				s := r.newServer(once.Config{})
				s.Quick = quick
				proxy, err := fault.Listen("127.0.0.1:0", listen(t, s.Server), fault.Config{Rules: fault.MustParseRules(test.rules...)})
				check(t, err)
				defer proxy.Close()
				dialer := oncrpc.Dialer{Retransmit: 5 * time.Millisecond}
				if test.session {
					dialer.Intercept = new(once.Sessions).Intercept
				}
				wantTotal(t, 1)(addThrough(t, dialer, test.network, proxy.Addr().String()))
				r.want(1, 1)
			}
		})
	}
}

func TestServerWithoutAGuardRunsNothing(t *testing.T) {
	r := &rig{t: t}
	server := &oncrpc.Server{Logger: slog.New(slog.DiscardHandler)}
	server.Handle(add.Program, add.Version, r)
	_, err := addThrough(t, oncrpc.Dialer{Intercept: new(once.Sessions).Intercept}, "tcp", listen(t, server))
	wantError(t, err, once.ErrUnsupported)
	wantNotSent(t, err)
	r.want(0, 0)
}
