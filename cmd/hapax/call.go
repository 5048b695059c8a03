package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/dynamic"
	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
)

func init() { register(newCallCommand) }

// maxArgumentText bounds an argument on standard input. It holds 32 MiB in hex.
const maxArgumentText = 65 << 20

type callFlags struct {
	files    []string
	spec     idl.Options
	server   string
	udp      bool
	timeout  time.Duration
	json     bool
	once     bool
	auth     authFlags
	kerberos kerberosFlags
	tls      tlsFlags
	dialer   oncrpc.Dialer
}

func newCallCommand() *cobra.Command {
	var f callFlags
	cmd := &cobra.Command{
		Use:   "call --spec FILE.x --server HOST[:PORT] [flags] PROC [JSON]...",
		Short: "Call any procedure of any RPC server, with arguments and result in JSON",
		Long: `Call any procedure of any RPC server, with arguments and result in JSON.

With no PROC, list the spec's procedures, each with a sample argument. PROC may
be written VERSION.PROC or PROGRAM.VERSION.PROC, with names or numbers.

Structs are objects, enums are names, an absent optional is null, and a union is
an object with its discriminant and its arm. Bytes are a string, or {"hex":"00ff"}.
A JSON of - is read from standard input; put -- before one that is negative.`,
		Example: `  hapax call --spec kv.x
  hapax call --spec kv.x --server 127.0.0.1:7411 KV_GET '"k"'
  hapax call --spec /usr/include/rpcsvc/mount.x --server localhost MOUNTPROC_EXPORT`,
		ValidArgsFunction: f.complete,
		RunE:              f.run,
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.files, "spec", nil, "the protocol's .x `FILE` (repeatable)")
	cobra.CheckErr(cmd.MarkFlagFilename("spec", "x"))
	specVar(flags, &f.spec)
	flags.StringVar(&f.server, "server", "", "the server's `HOST[:PORT]`; with no port, its portmapper is asked")
	flags.BoolVar(&f.udp, "udp", false, "use UDP")
	durationVar(flags, &f.timeout, "timeout", 10*time.Second, "give up after this long")
	optionalChoiceVar(cmd, &f.dialer.Resend, "resend", "when to send the call again (default: reconnect on TCP, timer on UDP)",
		oncrpc.ResendNever, oncrpc.ResendReconnect, oncrpc.ResendTimer)
	durationVar(flags, &f.dialer.Retransmit, "retransmit", 0, "first wait for a reply; turns on --resend timer (default: 200ms on UDP, 2s on TCP)")
	backoffVars(flags, &f.dialer.Backoff)
	flags.BoolVar(&f.once, "once", false, "call in a session, so that it runs once; the server must use hapax's Go package once")
	flags.BoolVar(&f.dialer.AnySource, "any-source", false, "with --udp, take a reply from any address")
	sizeVar(flags, &f.dialer.MaxRecord, "max-record", oncrpc.DefaultMaxRecord, "the largest call or reply over TCP")
	flags.BoolVar(&f.dialer.ReservedPort, "reserved-port", false, "call from a port below 1024, which needs privilege")
	jsonVar(flags, &f.json)
	f.auth.add(flags)
	f.kerberos.add(cmd)
	f.tls.addDialerFlags(flags)
	return cmd
}

func (f *callFlags) targets() ([]dynamic.Target, error) {
	if len(f.files) == 0 {
		return nil, errors.New("name the protocol's .x file with --spec")
	}
	spec, err := idl.Load(f.files, f.spec)
	if err != nil {
		return nil, err
	}
	return dynamic.Targets(spec)
}

func (f *callFlags) run(cmd *cobra.Command, args []string) error {
	all, err := untilInterrupt(cmd.Context(), f.targets)
	if err != nil {
		return err
	}
	if len(args) == 0 {
		return listProcedures(cmd.OutOrStdout(), all, f.json)
	}
	target, err := dynamic.Find(all, args[0])
	if err != nil {
		return err
	}
	encoded, err := encodeArguments(cmd.Context(), target, args[1:])
	if err != nil {
		return err
	}
	if err := f.completeDialer(cmd); err != nil {
		return err
	}
	if err := f.kerberos.apply(cmd.Context(), &f.dialer, target.Program.Number, f.server); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	result, err := f.call(ctx, cmd, target, encoded)
	if err != nil {
		return err
	}
	printed, err := dynamic.Result(target.Procedure, result)
	if err != nil {
		return fmt.Errorf("the call ran, but its result does not fit the spec (%w); check --spec and -D", err)
	}
	if n := dynamic.Leftover(target.Procedure, result); n > 0 {
		cmd.PrintErrf("hapax: warning: %d bytes follow the result, so it may be misread; check --spec and -D\n", n)
	}
	return printOutcome(func() error {
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s\n", printed)
		return err
	})
}

func encodeArguments(ctx context.Context, target dynamic.Target, texts []string) ([]byte, error) {
	for i, text := range texts {
		if text != "-" {
			continue
		}
		b, err := readStdin(ctx, maxArgumentText+1)
		if err != nil {
			return nil, err
		} else if len(b) > maxArgumentText {
			return nil, fmt.Errorf("standard input has more than %d MiB", maxArgumentText>>20)
		}
		texts[i] = string(b)
	}
	return dynamic.EncodeArgs(target, texts)
}

func (f *callFlags) completeDialer(cmd *cobra.Command) (err error) {
	f.dialer.AllowNoALPN = f.tls.allowNoALPN
	f.dialer.TLS, err = untilInterrupt(cmd.Context(), f.tls.clientConfig) // a key may come through a pipe
	if err != nil {
		return err
	}
	switch {
	case f.server == "":
		return errors.New("name the server with --server HOST[:PORT]")
	case f.udp && f.dialer.TLS != nil:
		return errors.New("TLS needs TCP: leave out --udp")
	case f.dialer.AnySource && !f.udp:
		return errors.New("--any-source needs --udp")
	case f.dialer.Retransmit > 0 && f.dialer.Resend != oncrpc.ResendDefault && f.dialer.Resend != oncrpc.ResendTimer:
		return fmt.Errorf("--resend %v has no timer: leave out --retransmit", f.dialer.Resend)
	case f.timeout == 0:
		return errors.New("--timeout must be above 0")
	}
	if err := turnOnTimer(&f.dialer); err != nil {
		return err
	}
	f.dialer.Cred, err = f.auth.cred(cmd.Flags())
	return err
}

// call returns the encoded result.
func (f *callFlags) call(ctx context.Context, cmd *cobra.Command, target dynamic.Target, args []byte) ([]byte, error) {
	proc := oncrpc.Proc{Program: target.Program.Number, Version: target.Version.Number, Procedure: target.Procedure.Number}
	address, err := f.locate(ctx, proc)
	if err != nil {
		return nil, err
	}
	client, err := f.dialer.Dial(ctx, networkName(f.udp), address)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s (%w); check --server and the other flags", address, err)
	}
	defer client.Close()
	request := oncrpc.Request{Proc: proc, Args: args}
	if f.once {
		return f.callOnce(ctx, client, &request, address)
	}
	err = client.Do(ctx, &request)
	if request.Sends > 1 {
		cmd.PrintErrf("hapax: warning: the call was sent %d times, and may have run more than once; --resend never prevents that\n", request.Sends)
	}
	return request.Results, f.explain(err, address)
}

// locate returns --server with a port, which it asks the portmapper for if need be.
func (f *callFlags) locate(ctx context.Context, proc oncrpc.Proc) (string, error) {
	if _, _, err := net.SplitHostPort(f.server); err == nil {
		return f.server, nil
	}
	portmapper := rpcbind.Dialer{RPC: oncrpc.Dialer{AnySource: f.dialer.AnySource}}
	addr, err := portmapper.Lookup(ctx, networkName(f.udp), f.server, proc.Program, proc.Version)
	if errors.Is(err, rpcbind.ErrNotRegistered) {
		return "", fmt.Errorf("%w of %s; see 'hapax info %[2]s', or give --server a port", err, f.server)
	} else if err != nil {
		return "", fmt.Errorf("cannot ask the portmapper of %s (%w); give --server a port", f.server, err)
	}
	if f.dialer.TLS != nil {
		f.dialer.TLS.ServerName = strings.Trim(f.server, "[]") // the portmapper's word proves nothing
	}
	return addr.String(), nil
}

// explain gives a call's error its exit status, and says what to do next.
func (f *callFlags) explain(err error, server string) error {
	refusal, refused := errors.AsType[*oncrpc.Error](err)
	unproved := f.kerberos.explain(err, server)
	switch {
	case unproved != nil:
		return unproved
	case errors.Is(err, errForbidden):
		return fmt.Errorf("%s refused the call (%w); check that this caller may make it", server, refusal)
	case errors.Is(err, oncrpc.ErrAuthTooWeak):
		return fmt.Errorf("%s refused the call (%w); it may want --auth-sys, --reserved-port, --tls-ca or --sec", server, refusal)
	case errors.Is(err, oncrpc.ErrSystem):
		return exitWith(exitUnknown, fmt.Errorf("%s failed in the call (%w); see its log", server, refusal))
	case refused:
		return fmt.Errorf("%s refused the call (%w); check that it serves this spec", server, refusal)
	case errors.Is(err, oncrpc.ErrUnanswered):
		return exitWith(exitUnknown, fmt.Errorf("%s: %w; %s", server, err, f.unansweredAdvice(err)))
	case errors.Is(err, context.Canceled):
		return errInterrupted
	case errors.Is(err, oncrpc.ErrTooLarge) && f.udp:
		return fmt.Errorf("%w; leave out --udp", err)
	case errors.Is(err, oncrpc.ErrTooLarge):
		return fmt.Errorf("%w; raise --max-record", err)
	case err != nil:
		return fmt.Errorf("cannot call %s (%w); check --server and the other flags", server, err)
	}
	return nil
}

func (f *callFlags) unansweredAdvice(err error) string {
	switch {
	case errors.Is(err, oncrpc.ErrTooLarge):
		return "raise --max-record for a large reply, or the server's own limit for a large call"
	case !errors.Is(err, context.DeadlineExceeded):
		return "find out whether it ran before you call again"
	case f.udp && !f.dialer.AnySource:
		return "check the server, raise --timeout, or try --any-source if the server has several addresses"
	}
	return "check the server, or raise --timeout"
}

func networkName(udp bool) string {
	if udp {
		return "udp"
	}
	return "tcp"
}
