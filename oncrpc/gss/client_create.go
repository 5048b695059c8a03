package gss

// Creating a context at the client (RFC 2203 §5.2).

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/gss/internal/krb5"
	"github.com/hapax-rpc/hapax/xdr"
)

// create makes a context with a call to null. If the server refuses the ticket, it tries
// a new one, since the service's key may have changed.
func (p *peer) create(ctx context.Context, null oncrpc.Proc, next oncrpc.SendFunc) (*clientContext, error) {
	var refused *krb5.Ticket
	for {
		ticket, err := p.ticket(ctx, refused)
		if err != nil {
			return nil, err
		}
		h := &handshake{ticket: ticket, security: p.security}
		// A copy does no harm here, so it is sent on a stream too.
		err = next(ctx, &oncrpc.Request{Proc: null, Signer: h, Resend: oncrpc.ResendTimer})
		denial, _ := err.(*oncrpc.Error)
		isDenied := denial != nil && denial.Status == oncrpc.AuthError && denial.Auth != oncrpc.AuthTooWeak
		switch {
		case err != nil && !isDenied:
			return nil, err
		case err == nil && h.session != nil:
			return newClientContext(h, null), nil
		case isDenied && denial.Auth == oncrpc.AuthBadCred:
			return nil, &Error{errors.New("the server does not take Kerberos (AUTH_BADCRED); give it a keytab, or call without")}
		case refused == nil:
			refused = ticket
		case isDenied:
			return nil, &Error{fmt.Errorf("the server refused the ticket for %s (%v); check its keytab and its clock", ticket.Service(), denial.Auth)}
		default:
			return nil, &Error{krb5.Explain(ticket.Service(), h.result.major, h.result.minor)}
		}
	}
}

func (p *peer) ticket(ctx context.Context, refused *krb5.Ticket) (*krb5.Ticket, error) {
	ticket, err := p.credentials.Ticket(ctx, p.service, refused)
	switch err {
	case nil, context.Canceled:
		return ticket, err
	case context.DeadlineExceeded:
		silence := &Error{fmt.Errorf("no KDC gave a ticket for %s in time; check the KDC's address in krb5.conf", p.service)}
		return nil, fmt.Errorf("%w (%w)", silence, err)
	}
	return nil, &Error{err}
}

// A handshake is the Signer of a call that creates a context. Each copy has a token of its
// own, since other servers take a second copy of one for a replay.
type handshake struct {
	ticket   *krb5.Ticket
	security Security
	offers   []*krb5.Offer

	result  initResult
	session *krb5.Session // nil if the server refused
}

func (h *handshake) Credential() (oncrpc.OpaqueAuth, error) {
	cred := credential{version: version, step: stepInit, security: h.security}
	return oncrpc.OpaqueAuth{Flavor: Flavor, Body: cred.append(nil)}, nil
}

func (h *handshake) Sign(_, _ []byte) (oncrpc.OpaqueAuth, []byte, error) {
	offer, err := h.ticket.Offer(time.Now())
	if err != nil {
		return oncrpc.OpaqueAuth{}, nil, &Error{err}
	}
	h.offers = remember(h.offers, offer)
	var args xdr.Encoder
	args.Opaque(offer.Token, krb5.MaxToken)
	return oncrpc.OpaqueAuth{}, args.Bytes(), args.Err()
}

func (h *handshake) Verify(verifier oncrpc.OpaqueAuth, results []byte, success bool) ([]byte, error) {
	if !success {
		return nil, nil
	}
	var err error
	h.result, err = parseInitResult(results)
	if err != nil || h.result.major != 0 {
		return nil, err
	}
	for _, offer := range slices.Backward(h.offers) {
		session, err := offer.Finish(h.result.token)
		if err == nil && signsNumber(session, nil, verifier, h.result.window) {
			h.session = session
			return nil, nil
		}
	}
	return nil, errors.New("the server did not prove that it is " + h.ticket.Service())
}
