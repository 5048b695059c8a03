package main

import (
	"context"
	"log"
	"net/netip"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

const interruptTimeout = 5 * time.Second

func (in *instrument) CreateIntrChan(ctx context.Context, call *oncrpc.Call, arg ChannelArgs) (ErrorCode, error) {
	address := netip.AddrPortFrom(netip.AddrFrom4(arg.Ipv4), uint16(arg.Port))
	network, known := map[Family]string{OVER_TCP: "tcp", OVER_UDP: "udp"}[arg.Family]
	switch {
	case !known || arg.Prog != INTERRUPT || arg.Vers != INTERRUPT_V1:
		return NOT_SUPPORTED, nil
	case address.Addr() != call.Peer.Addr.Addr(): // or anyone could make the instrument call a third host
		return PARAMETER_ERROR, nil
	}

	dialer := oncrpc.Dialer{NoRedial: true, Intercept: oneWay}
	dialing, cancel := context.WithTimeout(call.Conn().Context(), interruptTimeout)
	defer cancel()
	client, err := dialer.Dial(dialing, network, address.String())
	if err != nil {
		return NO_CHANNEL, nil
	}

	in.mu.Lock()
	defer in.mu.Unlock()
	s := sessionOf(ctx)
	if s.interrupts != nil {
		client.Close()
		return CHANNEL_EXISTS, nil
	}
	s.interrupts = client
	return NO_ERROR, nil
}

// oneWay makes a generated client's calls return once they are sent.
func oneWay(ctx context.Context, r *oncrpc.Request, next oncrpc.SendFunc) error {
	r.OneWay = true
	return next(ctx, r)
}

func (in *instrument) DestroyIntrChan(ctx context.Context, _ *oncrpc.Call) (ErrorCode, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return sessionOf(ctx).closeInterrupts(), nil
}

func (s *session) closeInterrupts() ErrorCode {
	if s.interrupts == nil {
		return NO_CHANNEL
	}
	s.interrupts.Close()
	s.interrupts = nil
	return NO_ERROR
}

func (in *instrument) DeviceEnableSrq(ctx context.Context, _ *oncrpc.Call, arg SrqArgs) (ErrorCode, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	s := sessionOf(ctx)
	if !s.has(arg.Link) {
		return INVALID_LINK, nil
	}
	s.link.srq = arg
	return NO_ERROR, nil
}

// requestService interrupts the controller, once until it reads the status byte.
func (s *session) requestService() {
	already := s.link.wantsService
	s.link.wantsService = true
	if already || !s.link.srq.Enable || s.interrupts == nil {
		return
	}
	controller := NewInterruptV1Client(s.interrupts)
	handle := s.link.srq.Handle
	go func() { // a controller that does not read must not hold up the instrument
		ctx, cancel := context.WithTimeout(s.conn.Context(), interruptTimeout)
		defer cancel()
		if err := controller.DeviceIntrSrq(ctx, handle); err != nil {
			log.Printf("interrupting %v: %v", s.conn.Peer(), err)
		}
	}()
}
