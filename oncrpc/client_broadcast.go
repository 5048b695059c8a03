package oncrpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc/internal/datagram"
)

// maxSenders bounds the servers that one broadcast hears.
const maxSenders = 1 << 16

// Broadcast sends a call by UDP to a broadcast or multicast address, such as
// "255.255.255.255:111" or "[ff02::202%eth0]:111". It calls the function each with the
// first reply of every sender. That reply is an [*Error], or encoded results that are
// valid until the function returns.
//
// The call is sent again as the resend policy says, so it should be safe to repeat.
// Interceptors take no part, since they expect one reply, and nor does DialContext. A call
// with NewAuth or a Signer is refused, so that it does not go out unprotected.
//
// Broadcast returns nil when ctx ends or each returns false. It fails if the call cannot
// be sent, or if more than 65,536 senders answer.
func (d *Dialer) Broadcast(ctx context.Context, address string, r *Request, each func(from netip.AddrPort, results []byte, err error) (more bool)) error {
	if d.NewAuth != nil || r.Signer != nil {
		return fmt.Errorf("%w: a broadcast cannot be authenticated", ErrNotSent)
	}
	options := *d
	options.AnySource = true
	c := options.NewClient("udp", address)
	defer c.Close()
	r.XID = 0
	r.Results = nil
	var p pending
	if err := c.register(&p, &Request{Proc: r.Proc, Args: r.Args, Cred: r.Cred, Resend: r.Resend, OneWay: r.OneWay}); err != nil {
		return fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	args, _ := p.encode() // only a Signer can fail
	message := append(p.header.Bytes(), args...)
	r.XID = p.XID
	r.Sends = 0

	conn, addresses, err := c.dialUDP(ctx, nil)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	socket := conn.(*net.UDPConn)
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	growReceiveBuffer(socket)

	heard := map[netip.AddrPort]bool{}
	buf := make([]byte, datagram.MaxSize)
	for wait := c.timer.first(); ctx.Err() == nil; wait = c.timer.after(wait) {
		if _, err := socket.WriteToUDPAddrPort(message, addresses[0]); err != nil && r.Sends == 0 {
			return fmt.Errorf("%w: %w", ErrNotSent, err)
		}
		r.Sends++
		if r.OneWay {
			return nil
		}
		var nextCopy time.Time
		if p.resend == ResendTimer && !c.timer.isLast(r.Sends) {
			nextCopy = time.Now().Add(c.timer.jittered(wait))
		}
		socket.SetReadDeadline(nextCopy)

		for {
			n, from, err := socket.ReadFromUDPAddrPort(buf)
			if errors.Is(err, os.ErrDeadlineExceeded) || ctx.Err() != nil {
				break
			} else if err != nil && !isPassing(err) {
				return fmt.Errorf("%w: %w", ErrUnanswered, err)
			}
			reply, err := wire.ParseReply(buf[:max(n, 0)])
			if err != nil || reply.XID != r.XID || heard[from] {
				continue
			}
			if len(heard) == maxSenders {
				return fmt.Errorf("more than %d senders answered", maxSenders)
			}
			heard[from] = true
			if !reply.OK() {
				err = errorOf(&reply)
			}
			if !each(from, reply.Results, err) {
				return nil
			}
		}
	}
	return nil
}
