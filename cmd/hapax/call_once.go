package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// closeSessionTime bounds the closing of a session, which the server otherwise ends by its lease.
const closeSessionTime = time.Second

// callOnce makes a call in a session of its own, and returns the encoded result.
func (f *callFlags) callOnce(ctx context.Context, client *oncrpc.Client, request *oncrpc.Request, server string) ([]byte, error) {
	var sessions once.Sessions
	request.Resend = f.dialer.Resend
	err := client.With(sessions.Intercept).Do(ctx, request)

	if !errors.Is(err, context.Canceled) {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeSessionTime)
		defer cancel()
		sessions.Close(closing)
	}

	switch {
	case errors.Is(err, once.ErrUnknownOutcome):
		return nil, exitWith(exitUnknown, fmt.Errorf("%s: %w; find out whether it ran before you call again", server, err))
	case errors.Is(err, once.ErrUnsupported):
		return nil, fmt.Errorf("%s does not offer sessions, so nothing ran; without --once, a copy of the call may run too", server)
	case errors.Is(err, once.ErrFull):
		return nil, fmt.Errorf("%s is at its limit of sessions or stored replies, so nothing ran; try again later", server)
	case errors.Is(err, oncrpc.ErrSystem):
		return nil, fmt.Errorf("%s failed in the call (%w); a guarded procedure that fails has changed nothing; see its log", server, oncrpc.ErrSystem)
	}
	return request.Results, f.explain(err, server)
}
