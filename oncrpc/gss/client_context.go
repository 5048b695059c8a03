package gss

// Calls in a context, at the client (RFC 2203 §5.3).

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/gss/internal/krb5"
)

const (
	// A call may be overtaken between its signing and the server's check. If it then lies
	// below the window it is dropped, and on a stream never sent again. So new calls stay
	// within half a window of an unanswered one, until that is overtakeAfter old and must
	// have been checked.
	overtakeAfter = 250 * time.Millisecond

	// maxCopies bounds the copies of a call whose replies are known.
	maxCopies = 64

	// maxPooled bounds the buffers that a signer keeps for the next call.
	maxPooled = 2 << 20
)

var (
	errUsedUp     = errors.New("the context has no more sequence numbers")
	errNotForCall = errors.New("its verifier is not the server's for this call")
)

// A clientContext is what a client knows of one context.
type clientContext struct {
	handle           []byte
	session          *krb5.Session
	created, expires time.Time
	null             oncrpc.Proc // the procedure that created it

	mu      sync.Mutex
	next    uint32        // sequence number
	flights []flight      // by the number, modulo half the window
	landed  chan struct{} // closed when the flight that holds up others ends; nil if none does
}

// A flight is a sequence number that has not been answered. The zero value is none.
type flight struct {
	number uint32
	since  time.Duration // the context's age when the number was taken
}

func newClientContext(h *handshake, null oncrpc.Proc) *clientContext {
	return &clientContext{
		handle:  h.result.handle,
		session: h.session,
		created: time.Now(),
		expires: h.ticket.Expires,
		null:    null,
		next:    1,
		flights: make([]flight, max(min(h.result.window, windowSize)/2, 1)),
	}
}

func (c *clientContext) isUsable() bool { return c != nil && time.Now().Before(c.expires) }

func (c *clientContext) flightOf(number uint32) *flight {
	return &c.flights[number%uint32(len(c.flights))]
}

// take returns the next number. It needs mu.
func (c *clientContext) take(now time.Duration) uint32 {
	number := c.next
	*c.flightOf(number) = flight{number, now}
	c.next = min(number+1, maxNumber)
	return number
}

// reserve waits until the next number would leave no recent call behind, and takes it.
func (c *clientContext) reserve(ctx context.Context) (uint32, error) {
	for {
		now := time.Since(c.created)
		c.mu.Lock()
		oldest := *c.flightOf(c.next)
		if oldest.number == 0 || now-oldest.since >= overtakeAfter {
			number := c.take(now)
			c.mu.Unlock()
			return number, nil
		}
		if c.landed == nil {
			c.landed = make(chan struct{})
		}
		landed := c.landed
		c.mu.Unlock()

		select {
		case <-landed:
		case <-time.After(oldest.since + overtakeAfter - now):
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// renew returns the number for a call's next copy, without waiting. That is the call's
// present one, if no copy has used it and others have not overtaken it.
func (c *clientContext) renew(number uint32, used bool) uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !used && c.flightOf(number).number == number {
		return number
	}
	c.land(number)
	return c.take(time.Since(c.created))
}

// land ends a number's flight. It needs mu.
func (c *clientContext) land(number uint32) {
	f := c.flightOf(number)
	if f.number == number {
		*f = flight{}
	}
	if c.landed != nil && c.flightOf(c.next).number == 0 {
		close(c.landed)
		c.landed = nil
	}
}

// A signer is the Signer of one call, in whichever contexts that is sent.
type signer struct {
	step     uint32
	security Security
	latest   signed
	used     bool     // latest has been sent
	copies   []signed // whose replies are welcome

	cred, verifier, wrapped, plain []byte
	word                           [4]byte
}

// signed is how one copy of a call was signed.
type signed struct {
	context *clientContext
	number  uint32
}

var signers = sync.Pool{New: func() any { return new(signer) }}

func newSigner(security Security) *signer {
	s := signers.Get().(*signer)
	s.step = stepData
	s.security = security
	return s
}

func (s *signer) release() {
	clear(s.copies)
	s.copies = s.copies[:0]
	s.latest = signed{}
	if cap(s.wrapped)+cap(s.plain) <= maxPooled {
		signers.Put(s)
	}
}

// enter has the next copies sent in a context, until leave.
func (s *signer) enter(ctx context.Context, c *clientContext) error {
	number, err := c.reserve(ctx)
	s.latest = signed{c, number}
	s.used = false
	return err
}

func (s *signer) leave() {
	c := s.latest.context
	c.mu.Lock()
	defer c.mu.Unlock()
	c.land(s.latest.number)
}

// remember appends to a bounded list, which keeps its first and its latest members.
func remember[T any](list []T, latest T) []T {
	if len(list) == maxCopies {
		list = slices.Delete(list, maxCopies/2, maxCopies/2+1)
	}
	return append(list, latest)
}

func (s *signer) Credential() (oncrpc.OpaqueAuth, error) {
	c := s.latest.context
	s.latest.number = c.renew(s.latest.number, s.used)
	s.used = true
	if s.latest.number >= maxNumber {
		return oncrpc.OpaqueAuth{}, errUsedUp
	}
	s.copies = remember(s.copies, s.latest)
	cred := credential{version, s.step, s.latest.number, s.security, c.handle}
	s.cred = cred.append(s.cred[:0])
	return oncrpc.OpaqueAuth{Flavor: Flavor, Body: s.cred}, nil
}

func (s *signer) Sign(header, args []byte) (oncrpc.OpaqueAuth, []byte, error) {
	session := s.latest.context.session
	s.verifier = session.AppendMIC(s.verifier[:0], header)
	if s.security != Krb5 {
		s.wrapped = slices.Grow(s.wrapped[:0], len(args)+s.security.overhead(session))
		s.wrapped = s.security.wrap(session, s.wrapped, s.latest.number, args)
		args = s.wrapped
	}
	return oncrpc.OpaqueAuth{Flavor: Flavor, Body: s.verifier}, args, nil
}

func (s *signer) Verify(verifier oncrpc.OpaqueAuth, results []byte, success bool) ([]byte, error) {
	for _, sent := range slices.Backward(s.copies) {
		session := sent.context.session
		if !signsNumber(session, s.word[:], verifier, sent.number) {
			continue
		}
		if !success || s.step == stepDestroy {
			return nil, nil
		}
		if s.security == Krb5p {
			s.plain = slices.Grow(s.plain[:0], len(results))
		}
		return s.security.unwrap(session, s.plain, sent.number, results)
	}
	return nil, errNotForCall
}
