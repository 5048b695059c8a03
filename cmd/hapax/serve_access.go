package main

// --writer and --reader: who may call the KV program.

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hapax-rpc/hapax/internal/ratelog"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// errForbidden answers a caller who has proved a name, and may not make the call.
var errForbidden = &oncrpc.Error{Status: oncrpc.AuthError, Auth: oncrpc.AuthFailed}

var (
	clerkGet = oncrpc.Proc{Program: kvprog.KV_PROG, Version: kvprog.KV_V2, Procedure: kvprog.KV_CLERK_GET}
	plainGet = oncrpc.Proc{Program: kvprog.KV_PROG, Version: kvprog.KV_V3, Procedure: kvprog.KV_SESSION_GET}
)

type right int

const (
	mayPing right = iota
	mayRead
	mayWrite
)

// rightFor lists the reads, so that a procedure which is added later needs a writer.
func rightFor(proc oncrpc.Proc) right {
	type procedure struct{ version, number uint32 }
	switch (procedure{proc.Version, proc.Procedure}) {
	case procedure{proc.Version, 0}:
		return mayPing
	case procedure{kvprog.KV_V1, kvprog.KV_GET}, procedure{kvprog.KV_V1, kvprog.KV_LIST}, procedure{kvprog.KV_V1, kvprog.KV_STATS},
		procedure{kvprog.KV_V2, kvprog.KV_CLERK_GET}, procedure{kvprog.KV_V3, kvprog.KV_SESSION_GET}:
		return mayRead
	}
	return mayWrite
}

// An accessList stands before the store and its reply cache, so a refused call changes neither.
type accessList struct {
	writers, readers []string // the flags

	principals  map[string]right
	commonNames map[string]right
	subjects    []subjectRight

	next oncrpc.Handler
	log  *slog.Logger
}

type subjectRight struct {
	subject subject
	right   right
}

func (a *accessList) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&a.writers, "writer", nil, "let this `NAME`, a Kerberos principal or a certificate's subject, read and write; callers not listed are refused (repeatable)")
	flags.StringArrayVar(&a.readers, "reader", nil, "like --writer, but this `NAME` may only read (repeatable)")
}

func (a *accessList) isSet() bool { return len(a.writers)+len(a.readers) > 0 }

// configureAccess needs Kerberos and TLS to be configured.
func (s *serve) configureAccess() error {
	a := &s.access
	a.principals = map[string]right{}
	a.commonNames = map[string]right{}
	var realms []string
	if s.kerberos.server != nil {
		for _, service := range s.kerberos.server.Principals() {
			realms = append(realms, service[strings.LastIndex(service, "@")+1:])
		}
	}
	slices.Sort(realms)
	realms = slices.Compact(realms)

	for _, list := range []struct {
		flag  string
		names []string
		right right
	}{{"--reader", a.readers, mayRead}, {"--writer", a.writers, mayWrite}} { // a name in both may write
		for _, name := range list.names {
			if err := a.grant(strings.TrimSpace(name), list.right, realms, s.tls.ca != ""); err != nil {
				return fmt.Errorf("%s %q: %w", list.flag, name, err)
			}
		}
	}
	return nil
}

// grant refuses a name that no caller could prove. realms are those of the keytab.
func (a *accessList) grant(name string, r right, realms []string, certificates bool) error {
	isSubject := strings.Contains(name, "=")
	isPrincipal := !isSubject && strings.Contains(name, "@")
	switch {
	case name == "":
		return errors.New("the name is empty")
	case len(realms) == 0 && !certificates:
		return errors.New("nothing proves a caller's name; give --keytab, or --tls-ca for client certificates")
	case isSubject && !certificates:
		return errors.New("a certificate's subject needs --tls-ca")
	case isPrincipal && len(realms) == 0:
		return fmt.Errorf("a principal needs --keytab; for a certificate, write CN=%s", name)
	case isSubject:
		parsed, err := parseSubject(name)
		a.subjects = append(a.subjects, subjectRight{parsed, r})
		return err
	case isPrincipal:
		a.principals[name] = r
		return nil
	case len(realms) > 1:
		return fmt.Errorf("the keytab has several realms; write one, as in %s@%s", name, realms[0])
	case len(realms) == 1:
		a.principals[name+"@"+realms[0]] = r
	}
	a.commonNames[name] = r
	return nil
}

// handle has the RPC server pass calls to the store, through the list if there is one.
func (s *serve) handle(store *kvserver.Server) {
	if !s.access.isSet() {
		store.Register(&s.rpc)
		return
	}
	s.access.next = store
	s.access.log = slog.New(ratelog.New(s.log.Handler()))
	for version := uint32(kvprog.KV_V1); version <= kvprog.KV_V3; version++ {
		s.rpc.Handle(kvprog.KV_PROG, version, &s.access)
	}
}

func (a *accessList) ServeRPC(ctx context.Context, call *oncrpc.Call) error {
	held := a.principals[call.Principal]
	var certificate *x509.Certificate
	if session := call.Peer.TLS; session != nil && len(session.VerifiedChains) > 0 {
		certificate = session.VerifiedChains[0][0]
		held = max(held, a.rightOf(certificate))
	}
	switch {
	case held == mayRead && call.Proc == clerkGet:
		return a.getWithoutClerk(ctx, call)
	case held >= rightFor(call.Proc):
		return a.next.ServeRPC(ctx, call)
	}

	who := []any{"peer", call.Peer.String(), "proc", call.Proc.String()}
	if call.Principal != "" {
		who = append(who, "principal", call.Principal)
	}
	if certificate != nil {
		who = append(who, "subject", certificate.Subject.String())
	}
	a.log.Warn("refused a call that --writer and --reader do not allow", who...)
	return errForbidden
}

// getWithoutClerk serves a reader's KV_CLERK_GET as the plain GET that has the same result.
// The clerk could be a writer's, whose stored reply the acknowledgement would discard.
func (a *accessList) getWithoutClerk(ctx context.Context, call *oncrpc.Call) error {
	new(kvprog.KVClerk).DecodeXDR(&call.Args)
	if call.Args.Err() != nil {
		return oncrpc.ErrGarbageArgs
	}
	call.Proc = plainGet
	defer func() { call.Proc = clerkGet }()
	return a.next.ServeRPC(ctx, call)
}

func (a *accessList) rightOf(certificate *x509.Certificate) right {
	r := a.commonNames[certificate.Subject.CommonName]
	for _, s := range a.subjects {
		if s.right > r && s.subject.is(certificate.Subject.Names) {
			r = s.right
		}
	}
	return r
}
