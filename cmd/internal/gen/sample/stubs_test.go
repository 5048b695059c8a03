package sample

import (
	"context"
	"errors"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

type server struct{ forgotten atomic.Int32 }

func (*server) Join(_ context.Context, _ *oncrpc.Call, text string, n uint32, separator Label) (string, error) {
	return strings.Join(slices.Repeat([]string{text}, int(n)), string(separator)), nil
}

func (*server) Reverse(_ context.Context, _ *oncrpc.Call, list List) (reversed List, _ error) {
	for ; list != nil; list = list.Next {
		reversed = &Node{list.Value, reversed}
	}
	return reversed, nil
}

func (s *server) Forget(_ context.Context, _ *oncrpc.Call, what ByEnum) error {
	if what.C == RED {
		return oncrpc.ErrAuthTooWeak
	}
	s.forgotten.Add(1)
	return nil
}

// Shorten fails to, so a long text makes a result that is over its bound.
func (*server) Shorten(_ context.Context, _ *oncrpc.Call, text string) (Label, error) {
	return Label(text), nil
}

func serve(t *testing.T, impl SampleV1Server) *oncrpc.Client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var srv oncrpc.Server
	srv.Handle(SAMPLE_PROG, SAMPLE_V1, NewSampleV1Handler(impl))
	go srv.Serve(listener)
	t.Cleanup(func() { srv.Close() })
	rpc, err := oncrpc.Dial(t.Context(), "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { rpc.Close() })
	return rpc
}

type partial struct{ UnimplementedSampleV1Server }

func (partial) Shorten(context.Context, *oncrpc.Call, string) (Label, error) { return "short", nil }

func TestUnimplemented(t *testing.T) {
	client := NewSampleV1Client(serve(t, partial{}))
	if got, err := client.Shorten(t.Context(), ""); got != "short" || err != nil {
		t.Errorf("Shorten: %q, %v", got, err)
	}
	_, joinErr := client.Join(t.Context(), "", 0, "")
	for _, err := range []error{joinErr, client.Forget(t.Context(), ByEnum{C: BLUE})} {
		if !errors.Is(err, oncrpc.ErrProcUnavail) {
			t.Errorf("got %v, want PROC_UNAVAIL", err)
		}
	}
}

func TestProcedureNames(t *testing.T) {
	for number, want := range map[uint32]string{0: "NULL", FORGET: "FORGET", 99: ""} {
		if got := SampleProgProcedures[oncrpc.Proc{Program: SAMPLE_PROG, Version: SAMPLE_V1, Procedure: number}]; got != want {
			t.Errorf("procedure %d is %q, want %q", number, got, want)
		}
	}
}

func TestStubs(t *testing.T) {
	var impl server
	ctx := t.Context()
	rpc := serve(t, &impl)
	client := NewSampleV1Client(rpc)

	if got, err := client.Join(ctx, "ab", 3, "-"); got != "ab-ab-ab" || err != nil {
		t.Errorf("Join: %q, %v", got, err)
	}
	if got, err := client.Reverse(ctx, &Node{1, &Node{2, nil}}); !reflect.DeepEqual(got, &Node{2, &Node{1, nil}}) || err != nil {
		t.Errorf("Reverse: %v, %v", got, err)
	}

	raw := func(procedure uint32, args ...uint32) error {
		proc := oncrpc.Proc{Program: SAMPLE_PROG, Version: SAMPLE_V1, Procedure: procedure}
		return rpc.Call(ctx, proc, func(e *xdr.Encoder) { e.FixedOpaque(words(args...)) }, nil)
	}
	_, overBound := client.Shorten(ctx, "too long")
	for name, test := range map[string]struct{ got, want error }{
		"a void result":        {client.Forget(ctx, ByEnum{C: BLUE}), nil},
		"an undeclared ping":   {raw(0), nil},
		"a method's error":     {client.Forget(ctx, ByEnum{C: RED}), oncrpc.ErrAuthTooWeak},
		"an unknown procedure": {raw(99), oncrpc.ErrProcUnavail},
		"short arguments":      {raw(FORGET, uint32(GREEN)), oncrpc.ErrGarbageArgs},
		"an unknown arm":       {raw(FORGET, 3), oncrpc.ErrGarbageArgs},
		"a bad argument":       {client.Forget(ctx, ByEnum{C: 3}), oncrpc.ErrNotSent},
		"a bad result":         {overBound, oncrpc.ErrSystem},
	} {
		if !errors.Is(test.got, test.want) {
			t.Errorf("%s: %v, want %v", name, test.got, test.want)
		}
	}
	if n := impl.forgotten.Load(); n != 1 {
		t.Errorf("Forget ran %d times, want 1", n)
	}
}
