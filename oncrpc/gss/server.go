package gss

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/hapax-rpc/hapax/internal/ratelog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/gss/internal/krb5"
)

// The defaults of a [ServerConfig].
const (
	DefaultMaxContexts   = 1 << 14
	DefaultMaxReplyBytes = 64 << 20
)

// The outcomes, for an [oncrpc.Observer], of calls that reach no handler.
const (
	created   oncrpc.Outcome = "created a context"
	destroyed oncrpc.Outcome = "destroyed a context"
	repeated  oncrpc.Outcome = "dropped as a repeated sequence number"
	tooOld    oncrpc.Outcome = "dropped below the sequence window"
)

// ServerConfig holds the options of a [Server]. A field that is zero has its default.
type ServerConfig struct {
	// Keytab is the path of the file with the server's keys. A ticket for any service in
	// it is accepted.
	Keytab string

	// MinSecurity is the least that a call must have, unless it is to procedure 0. A weaker
	// call gets [oncrpc.ErrAuthTooWeak].
	MinSecurity Security

	// MaxContexts bounds the contexts. At the bound, the server forgets the idlest contexts
	// of the principals that have the most.
	MaxContexts int

	// MaxReplyBytes bounds the replies that all contexts keep for repeated sequence numbers.
	// At the bound, the idlest contexts lose theirs.
	MaxReplyBytes int

	// Logger is told why tickets are refused, at most five times a minute. Nil means slog.Default.
	Logger *slog.Logger
}

// A Server is the server's side of RPCSEC_GSS. It is safe for concurrent use, and has
// no goroutine of its own.
type Server struct {
	config   ServerConfig
	log      *slog.Logger
	keytab   atomic.Pointer[krb5.Keytab]
	contexts *table
}

// NewServer reads the keytab, and returns a server with no contexts.
func NewServer(config ServerConfig) (*Server, error) {
	if config.MinSecurity > Krb5p {
		return nil, fmt.Errorf("gss: there is no %v", config.MinSecurity)
	}
	s := &Server{
		config: config,
		log:    slog.New(ratelog.New(cmp.Or(config.Logger, slog.Default()).Handler())),
		contexts: newTable(
			cmp.Or(max(config.MaxContexts, 0), DefaultMaxContexts),
			cmp.Or(max(config.MaxReplyBytes, 0), DefaultMaxReplyBytes)),
	}
	if err := s.Reload(); err != nil {
		return nil, err
	}
	return s, nil
}

// Reload reads the keytab again. Existing contexts stay valid. After an error the server
// keeps the keys that it had.
func (s *Server) Reload() error {
	keytab, err := krb5.ReadKeytab(s.config.Keytab)
	if err != nil {
		return err
	}
	s.keytab.Store(keytab)
	return nil
}

// Principals returns the names of the services whose tickets the server accepts.
func (s *Server) Principals() []string { return s.keytab.Load().Principals() }

// Protect makes rpc take RPCSEC_GSS, and answer AUTH_NONE and AUTH_SYS with
// [oncrpc.ErrAuthTooWeak], procedure 0 apart. Call it before rpc is given a socket.
func (s *Server) Protect(rpc *oncrpc.Server) {
	if rpc.Authenticators == nil {
		rpc.Authenticators = map[oncrpc.Flavor]oncrpc.Authenticator{}
	}
	rpc.Authenticators[Flavor] = s.Authenticate
	rpc.Authenticators[oncrpc.AuthNone] = onlyNull
	rpc.Authenticators[oncrpc.AuthSys] = onlyNull
}

func onlyNull(ctx context.Context, call *oncrpc.Call, _ *oncrpc.CallAuth, next oncrpc.Handler) error {
	if call.Proc.Procedure != 0 {
		return oncrpc.ErrAuthTooWeak
	}
	return next.ServeRPC(ctx, call)
}

// Authenticate is the [oncrpc.Authenticator] for [Flavor]. Use it in place of [Server.Protect]
// if some programs must take other flavors too. Those calls have no principal.
func (s *Server) Authenticate(ctx context.Context, call *oncrpc.Call, auth *oncrpc.CallAuth, next oncrpc.Handler) error {
	cred, ok := parseCredential(auth.Cred.Body)
	creating := cred.step == stepInit || cred.step == stepContinueInit
	switch {
	case creating && cred.version != version:
		return errRejectedCred
	case !ok, cred.version != version, cred.step > stepDestroy, cred.step != stepData && call.Proc.Procedure != 0:
		return errBadCred
	case cred.step == stepContinueInit:
		return errRejectedCred // Kerberos needs one step, so there is nothing to continue
	case creating:
		return s.create(call, auth)
	case !cred.security.isValid():
		return errBadCred
	}
	return s.serve(ctx, call, auth, &cred, next)
}

// create answers a call that asks for a context (§5.2).
func (s *Server) create(call *oncrpc.Call, auth *oncrpc.CallAuth) error {
	call.Args.Borrow()
	token := call.Args.Opaque(krb5.MaxToken)
	if call.Args.Err() != nil {
		return oncrpc.ErrGarbageArgs
	}
	if !call.Detach() { // a ticket costs as much as a hundred calls
		return oncrpc.ErrDrop
	}
	auth.PlainResults = []byte{}

	now, from := time.Now(), call.Peer.Addr.Addr()
	accepted, refusal := s.keytab.Load().Accept(token, from, now)
	if refusal != nil {
		return s.refuse(call, refusal)
	}
	c, isNew := s.contexts.add(accepted, creation{from, call.XID}, now)
	if c == nil {
		return s.refuse(call, krb5.Replay)
	}
	call.Principal = c.principal
	call.Outcome = oncrpc.Replayed
	if isNew {
		call.Outcome = created
	}
	result := initResult{handle: c.handle[:], window: windowSize, token: c.token}
	result.encode(&call.Reply)
	auth.ReplyVerifier = signNumber(c.session, nil, windowSize)
	return nil
}

func (s *Server) refuse(call *oncrpc.Call, refusal *krb5.Refusal) error {
	s.log.Warn("refused a Kerberos ticket", "peer", call.Peer.String(), "reason", refusal.Reason)
	call.Outcome = oncrpc.Refused("ticket")
	var result initResult
	result.major, result.minor = refusal.Status()
	result.encode(&call.Reply)
	return nil
}

// serve answers a call in a context (§5.3.3, §5.4).
func (s *Server) serve(ctx context.Context, call *oncrpc.Call, auth *oncrpc.CallAuth, cred *credential, next oncrpc.Handler) error {
	c := s.contexts.find(cred.handle)
	if c == nil || auth.Verifier.Flavor != Flavor || c.session.VerifyMIC(auth.Header, auth.Verifier.Body) != nil {
		return errCredProblem
	}
	now := call.Now()
	if !now.Before(c.expires) || cred.number >= maxNumber {
		return errCtxProblem
	}
	call.Principal = c.principal
	if cred.security < s.config.MinSecurity && call.Proc.Procedure != 0 {
		return oncrpc.ErrAuthTooWeak
	}
	auth.ReplyVerifier = signNumber(c.session, auth.Buffer(4+c.session.MICSize()), cred.number)

	// The number is claimed only after the body has passed. Otherwise whoever could spoil
	// one copy of a call would have the true copies dropped.
	args, err := unwrapArgs(c, cred, call, auth)
	if err != nil && c.isFresh(cred.number) {
		return oncrpc.ErrGarbageArgs
	}
	if err != nil {
		call.Outcome = repeated
		return oncrpc.ErrDrop
	}
	id := callID{cred.number, digestOf(&call.Peer, auth.Header, args)}

	switch verdict := c.claim(cred.number, now); {
	case verdict == belowWindow:
		// A client on a stream sends a call again only if its connection breaks.
		if conn := call.Conn(); conn != nil {
			conn.Close()
		}
		call.Outcome = tooOld
		return oncrpc.ErrDrop
	case verdict == seen:
		err = c.replay(id, call)
	case cred.step == stepDestroy:
		s.contexts.remove(c)
		call.Outcome = destroyed
	default:
		call.Args.Reset(args)
		call.MaxReply -= c.session.MICSize() + cred.security.overhead(c.session)
		err = next.ServeRPC(ctx, call)
		s.contexts.keepReply(c, id, call, err)
	}
	if err != nil || cred.security == Krb5 {
		return err
	}
	plain := call.Reply.Bytes()
	auth.PlainResults = plain
	buf := auth.Buffer(len(plain) + cred.security.overhead(c.session))
	call.Reply.Reset(cred.security.wrap(c.session, buf, cred.number, plain))
	return nil
}

func unwrapArgs(c *serverContext, cred *credential, call *oncrpc.Call, auth *oncrpc.CallAuth) ([]byte, error) {
	if cred.step == stepDestroy { // some clients wrap its empty arguments, and some do not
		return nil, nil
	}
	body := call.Args.Rest()
	var buf []byte
	if cred.security == Krb5p {
		buf = auth.Buffer(len(body))
	}
	return cred.security.unwrap(c.session, buf, cred.number, body)
}
