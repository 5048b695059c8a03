package main

import (
	"context"
	"math"
	"net"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A controller is a client with a link.
type controller struct {
	*CoreV1Client
	t    *testing.T
	rpc  *oncrpc.Client
	link LinkID
}

func start(t *testing.T, server *oncrpc.Server) *net.TCPAddr {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	go server.Serve(listener)
	t.Cleanup(func() { server.Close() })
	return listener.Addr().(*net.TCPAddr)
}

func connect(t *testing.T, address net.Addr, lock bool) *controller {
	t.Helper()
	dialer := oncrpc.Dialer{NoRedial: true}
	rpc, err := dialer.Dial(t.Context(), "tcp", address.String())
	testenv.Check(t, err)
	t.Cleanup(func() { rpc.Close() })
	c := &controller{CoreV1Client: NewCoreV1Client(rpc), t: t, rpc: rpc}
	result, err := c.CreateLink(t.Context(), LinkArgs{Lock: lock, LockTimeout: 60_000, Device: "inst0"})
	c.want(NO_ERROR)(result.Error, err)
	c.link = result.Link
	return c
}

func (c *controller) want(want ErrorCode) func(ErrorCode, error) {
	return func(got ErrorCode, err error) {
		c.t.Helper()
		if got != want || err != nil {
			c.t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	}
}

func (c *controller) write(text string) (ErrorCode, error) {
	result, err := c.DeviceWrite(c.t.Context(), WriteArgs{Link: c.link, Flags: FLAG_END, Data: []byte(text)})
	return result.Error, err
}

func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
	}
	return v
}

func TestTheLockGoesWithItsConnection(t *testing.T) {
	address := start(t, newServer())
	holder, other := connect(t, address, true), connect(t, address, false)
	holder.want(NO_ERROR)(holder.write("VOLT 5"))
	other.want(LOCKED_BY_ANOTHER)(other.write("VOLT 12"))
	other.want(NO_LOCK_HELD)(other.DeviceUnlock(t.Context(), other.link))
	other.want(INVALID_LINK)(other.DeviceUnlock(t.Context(), holder.link))
	other.want(LOCKED_BY_ANOTHER)(other.DeviceLock(t.Context(), LockArgs{Link: other.link, Flags: FLAG_WAIT_FOR_LOCK, LockTimeout: 1}))

	holder.rpc.Close()
	other.want(NO_ERROR)(other.DeviceLock(t.Context(), LockArgs{Link: other.link, Flags: FLAG_WAIT_FOR_LOCK, LockTimeout: 60_000}))
	third := connect(t, address, false)
	third.want(LOCKED_BY_ANOTHER)(third.write("VOLT 1"))
	other.want(NO_ERROR)(other.DestroyLink(t.Context(), other.link))
	third.want(NO_ERROR)(third.write("VOLT 1"))
}

func TestAWaitForTheLockEndsWhenItsControllerGoes(t *testing.T) {
	in := &instrument{}
	waiting, done := make(chan bool, 1), make(chan bool, 2)
	server := &oncrpc.Server{ConnContext: in.connected, ConnDone: func(*oncrpc.Conn) { done <- true }}
	server.Handle(CORE, CORE_V1, oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		if call.Proc.Procedure == DEVICE_LOCK {
			waiting <- true
		}
		return NewCoreV1Handler(in).ServeRPC(ctx, call)
	}))
	address := start(t, server)
	connect(t, address, true)
	waiter := connect(t, address, false)
	go waiter.DeviceLock(t.Context(), LockArgs{Link: waiter.link, Flags: FLAG_WAIT_FOR_LOCK, LockTimeout: math.MaxUint32})
	receive(t, waiting)
	waiter.rpc.Close()
	receive(t, done)
}

func TestAnAnswerIsReadInParts(t *testing.T) {
	c := connect(t, start(t, newServer()), false)
	c.want(PARAMETER_ERROR)(c.write(string(make([]byte, maxMessage+1))))
	c.want(NO_ERROR)(c.write("*idn?\r\n"))
	for _, step := range []struct {
		args   ReadArgs
		code   ErrorCode
		text   string
		reason int32
	}{
		{ReadArgs{Count: 2}, NO_ERROR, "ha", REASON_COUNT},
		{ReadArgs{Count: 99, Flags: FLAG_TERMINATOR, Terminator: ','}, NO_ERROR, "pax,", REASON_TERMINATOR},
		{ReadArgs{Count: 99, Terminator: ','}, NO_ERROR, "example supply,0,1.0\n", REASON_END},
		{ReadArgs{Count: 99}, IO_TIMEOUT, "", 0},
	} {
		step.args.Link = c.link
		got, err := c.DeviceRead(t.Context(), step.args)
		c.want(step.code)(got.Error, err)
		if string(got.Data) != step.text || got.Reason != step.reason {
			t.Errorf("read %q for reason %d, want %q for %d", got.Data, got.Reason, step.text, step.reason)
		}
	}
}

func TestInterrupts(t *testing.T) {
	handles, closed := make(chan string, 10), make(chan bool, 2)
	interrupts := &oncrpc.Server{ConnDone: func(*oncrpc.Conn) { closed <- true }}
	interrupts.Handle(INTERRUPT, INTERRUPT_V1, oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		handles <- call.Args.String(40)
		return oncrpc.ErrDrop // a controller sends no reply
	}))
	channel := ChannelArgs{Ipv4: [4]byte{127, 0, 0, 1}, Port: uint32(start(t, interrupts).Port), Prog: INTERRUPT, Vers: INTERRUPT_V1}
	elsewhere := channel
	elsewhere.Ipv4[3] = 2
	otherProgram := channel
	otherProgram.Prog++

	c := connect(t, start(t, newServer()), false)
	c.want(PARAMETER_ERROR)(c.CreateIntrChan(t.Context(), elsewhere))
	c.want(NOT_SUPPORTED)(c.CreateIntrChan(t.Context(), otherProgram))
	c.want(NO_ERROR)(c.CreateIntrChan(t.Context(), channel))
	c.want(INVALID_LINK)(c.DeviceEnableSrq(t.Context(), SrqArgs{Link: c.link + 1}))
	for _, handle := range []string{"first", "second"} {
		c.want(NO_ERROR)(c.DeviceEnableSrq(t.Context(), SrqArgs{Link: c.link, Enable: true, Handle: []byte(handle)}))
		c.want(NO_ERROR)(c.write("*OPC"))
		if got := receive(t, handles); got != handle {
			t.Errorf("the interrupt has the handle %q, want %q", got, handle)
		}
		for _, want := range []uint32{serviceRequested, 0} {
			got, err := c.DeviceReadstb(t.Context(), GenericArgs{Link: c.link})
			if got.StatusByte != want || err != nil {
				t.Errorf("the status byte is %#x, %v; want %#x", got.StatusByte, err, want)
			}
		}
	}
	c.rpc.Close()
	receive(t, closed) // the interrupt channel goes with the connection
}

func TestAConnectionHasOneLinkAndOneChannel(t *testing.T) {
	c := connect(t, start(t, newServer()), false)
	second, err := c.CreateLink(t.Context(), LinkArgs{Device: "inst0"})
	c.want(OUT_OF_RESOURCES)(second.Error, err)
	c.want(INVALID_LINK)(c.DestroyLink(t.Context(), c.link+1))

	channel := ChannelArgs{Ipv4: [4]byte{127, 0, 0, 1}, Port: uint32(start(t, new(oncrpc.Server)).Port), Prog: INTERRUPT, Vers: INTERRUPT_V1}
	c.want(NO_ERROR)(c.CreateIntrChan(t.Context(), channel))
	c.want(CHANNEL_EXISTS)(c.CreateIntrChan(t.Context(), channel))
	c.want(NO_ERROR)(c.DestroyIntrChan(t.Context()))

	// A request for service has nowhere to go now.
	c.want(NO_ERROR)(c.DeviceEnableSrq(t.Context(), SrqArgs{Link: c.link, Enable: true}))
	c.want(NO_ERROR)(c.write("*OPC"))
	c.want(NO_CHANNEL)(c.DestroyIntrChan(t.Context()))
}

func TestARefusedCallChangesNothing(t *testing.T) {
	address := start(t, newServer())
	holder, other := connect(t, address, true), connect(t, address, false)
	// Without the flag, the time-out does not count.
	other.want(LOCKED_BY_ANOTHER)(other.DeviceClear(t.Context(), GenericArgs{Link: other.link, LockTimeout: math.MaxUint32}))
	other.want(NO_ERROR)(other.DestroyLink(t.Context(), other.link))
	locked, err := other.CreateLink(t.Context(), LinkArgs{Lock: true, Device: "inst0"})
	other.want(LOCKED_BY_ANOTHER)(locked.Error, err)

	holder.want(NO_ERROR)(holder.DeviceUnlock(t.Context(), holder.link))
	other.want(INVALID_LINK)(other.DeviceLock(t.Context(), LockArgs{Link: other.link}))
	holder.want(NO_ERROR)(holder.write("VOLT 1"))
}

func TestAMessageThatIsTooLongIsDroppedWhole(t *testing.T) {
	c := connect(t, start(t, newServer()), false)
	begun, err := c.DeviceWrite(t.Context(), WriteArgs{Link: c.link, Data: make([]byte, maxMessage)})
	c.want(NO_ERROR)(begun.Error, err)
	c.want(PARAMETER_ERROR)(c.write("and more"))
	c.want(NO_ERROR)(c.write("VOLT 1"))
}

func TestALinkIsDestroyedWhileItsCallWaits(t *testing.T) {
	in := &instrument{}
	server := &oncrpc.Server{ConnContext: in.connected, ConnDone: in.disconnected}
	server.Handle(CORE, CORE_V1, NewCoreV1Handler(in))
	address := start(t, server)
	waiter := connect(t, address, true)
	in.mu.Lock()
	session := in.holder
	in.unlock(session)
	in.mu.Unlock()
	holder := connect(t, address, true)

	in.mu.Lock()
	defer in.mu.Unlock()
	go func() { // these calls cannot run until the wait releases in.mu
		waiter.DestroyLink(t.Context(), waiter.link)
		holder.DeviceUnlock(t.Context(), holder.link)
	}()
	if _, code := in.use(session, waiter.link, FLAG_WAIT_FOR_LOCK, math.MaxUint32); code != INVALID_LINK {
		t.Errorf("got %v", code)
	}
}
