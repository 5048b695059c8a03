package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/audit"
	"github.com/hapax-rpc/hapax/cmd/internal/dynamic"
	"github.com/hapax-rpc/hapax/cmd/internal/progress"
	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
)

func init() { register(newAuditCommand) }

// auditing is one run of "hapax audit". It finds its server and its credentials as "call" does.
type auditing struct {
	callFlags
	maxCalls  int
	maxWait   time.Duration
	mountPort uint16
}

func newAuditCommand() *cobra.Command {
	a := new(auditing)
	cmd := &cobra.Command{
		Use:   "audit --server HOST[:PORT] [flags] kv | nfs3 EXPORT | --spec FILE.x PROC [JSON]...",
		Short: "Find out what any server's duplicate-request cache really does",
		Long: `Find out, from outside, what a server's duplicate-request cache really does.

The audit sends a second call under the XID of a first, in nine ways, and sees
whether the second runs or gets the first one's reply. Then it measures how many
later calls (the capacity), and how long a silence (the lifetime), make the
server forget a reply. The last words of the command say which calls it makes:

  kv           writes keys under a fresh prefix, and deletes them
  nfs3 EXPORT  mounts the export, works in a directory of its own, and removes it
  --spec       calls only PROC, whose second run must get a different reply from
               its first; {name} in the JSON stands for a fresh name

Measuring the capacity can push other clients' replies out of the cache.

The exit status is 1 if a copy ran again, or if a call with other arguments or
of another procedure got a replay. It is 3 if the audit found no such fault, but
ended early.`,
		Example: `  hapax audit --server 127.0.0.1:7411 --max-wait 5s kv
  hapax audit --server localhost --reserved-port nfs3 /export
  hapax audit --server 127.0.0.1:7411 --spec kv.x KV_APPEND '{"key":"{name}","value":"x"}'`,
		RunE: a.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&a.server, "server", "", "the server's `HOST[:PORT]`; with no port, its portmapper is asked")
	flags.BoolVar(&a.udp, "udp", false, "use UDP")
	numberVar(flags, &a.maxCalls, "max-calls", 100_000, "look for the cache's capacity up to this many calls; 0 skips that")
	durationVar(flags, &a.maxWait, "max-wait", 150*time.Second, "look for a cached reply's lifetime up to this long; 0 skips that")
	durationVar(flags, &a.timeout, "timeout", 10*time.Second, "give up on a call after this long")
	numberVar(flags, &a.mountPort, "mount-port", 0, "the port of MOUNT, for nfs3 (default: that of NFS, or what the portmapper says)")
	flags.StringArrayVar(&a.files, "spec", nil, "the protocol's .x `FILE` (repeatable)")
	cobra.CheckErr(cmd.MarkFlagFilename("spec", "x"))
	specVar(flags, &a.spec)
	flags.BoolVar(&a.dialer.ReservedPort, "reserved-port", false, "call from ports below 1024, which needs privilege")
	jsonVar(flags, &a.json)
	a.auth.add(flags)
	a.kerberos.add(cmd)
	a.tls.addDialerFlags(flags)
	return cmd
}

func (a *auditing) run(cmd *cobra.Command, args []string) error {
	target, err := a.target(cmd, args)
	if err != nil {
		return err
	}
	if err := a.completeDialer(cmd); err != nil {
		return err
	}
	if err := a.kerberos.apply(cmd.Context(), &a.dialer, target.Proc().Program, a.server); err != nil {
		return err
	}
	locating, cancel := context.WithTimeout(cmd.Context(), a.timeout)
	defer cancel()
	address, err := a.locate(locating, target.Proc())
	if err != nil {
		return err
	}

	surviveBrokenPipes() // or a closed pipe would end the audit before it has cleaned up
	cmd.PrintErrf("Auditing %s over %s.\n%s\n", terminal.Safe(address), strings.ToUpper(networkName(a.udp)), terminal.Safe(target.Notice()))
	if a.maxCalls > 0 {
		cmd.PrintErrln("Measuring the capacity can push other clients' replies out of the cache; --max-calls 0 leaves it out.")
	}
	out := cmd.OutOrStdout()
	bar := progress.Start(cmd.ErrOrStderr(), "auditing", 0)
	ctx, abandon := context.WithCancel(cmd.Context())
	defer abandon()
	var lost error // why the findings cannot be printed
	report, err := audit.Run(ctx, audit.Config{
		Network: networkName(a.udp), Address: address, Dialer: a.dialer,
		Timeout: a.timeout, MaxCalls: a.maxCalls, MaxWait: a.maxWait,
		Doing: func(step string) { bar.Note(step) },
		Found: func(f audit.Finding) {
			if !a.json {
				bar.Stop()
				_, lost = fmt.Fprintf(out, "%-16s %-20s  %s\n", f.Name, f.Result(), terminal.Safe(f.Cost()))
				if lost != nil {
					abandon()
				}
				bar = progress.Start(cmd.ErrOrStderr(), "auditing", 0)
			}
		},
	}, target)
	bar.Stop()

	if report.Left != nil {
		cmd.PrintErrln("hapax: warning:", terminal.Safe(report.Left.Error()))
	}
	if report.Began && lost == nil {
		lost = a.conclude(out, report)
	}
	if lost != nil {
		return exitWith(exitUnknown, fmt.Errorf("cannot print the findings: %w", lost))
	}
	return a.verdict(report, address, err)
}

func (a *auditing) target(cmd *cobra.Command, args []string) (audit.Target, error) {
	const choices = "kv, nfs3 EXPORT, or --spec FILE.x PROC JSON..."
	switch {
	case a.mountPort != 0 && (len(a.files) > 0 || len(args) == 0 || args[0] != "nfs3"):
		return nil, errors.New("--mount-port is only for nfs3")
	case len(a.files) > 0:
		return a.specTarget(cmd.Context(), args)
	case len(args) == 0:
		return nil, fmt.Errorf("name what to audit: %s", choices)
	case args[0] == "kv" && len(args) == 1:
		return audit.KV(), nil
	case args[0] == "kv":
		return nil, fmt.Errorf("unexpected %q after kv", args[1])
	case args[0] != "nfs3":
		return nil, fmt.Errorf("unknown target %q; want %s", args[0], choices)
	case len(args) == 1:
		return nil, errors.New("missing EXPORT after nfs3; 'showmount -e HOST' lists a server's")
	case len(args) > 2:
		return nil, fmt.Errorf("unexpected %q after the export", args[2])
	}
	// NFS clients send AUTH_SYS to MOUNT, and to NFS too unless they use Kerberos.
	a.auth.sys = a.auth.sys || !a.kerberos.isSet()
	mountAuth := a.auth
	mountAuth.sys = true
	cred, err := mountAuth.cred(cmd.Flags())
	return audit.NFS3(args[1], func(ctx context.Context) (*oncrpc.Client, error) { return a.dialMount(ctx, cred) }), err
}

func (a *auditing) specTarget(ctx context.Context, args []string) (audit.Target, error) {
	all, err := untilInterrupt(ctx, a.targets)
	if err != nil {
		return nil, err
	}
	if len(args) == 0 {
		return nil, errors.New("missing PROC; 'hapax call --spec FILE.x' lists the procedures, with sample arguments")
	}
	procedure, err := dynamic.Find(all, args[0])
	if err != nil {
		return nil, err
	}
	return audit.Spec(procedure, args[1:])
}

// dialMount tries --mount-port, or else NFS's own port and then the portmapper.
func (a *auditing) dialMount(ctx context.Context, cred oncrpc.Cred) (*oncrpc.Client, error) {
	network := networkName(a.udp)
	dialer := oncrpc.Dialer{Cred: cred, ReservedPort: a.dialer.ReservedPort}
	host, _, err := net.SplitHostPort(a.server)
	hasPort := err == nil
	if !hasPort {
		host = strings.Trim(a.server, "[]")
	}
	if a.mountPort != 0 {
		return dialer.Dial(ctx, network, net.JoinHostPort(host, strconv.Itoa(int(a.mountPort))))
	}
	if hasPort {
		samePort := dialer
		samePort.TLS = a.dialer.TLS
		samePort.AllowNoALPN = a.dialer.AllowNoALPN
		client := samePort.NewClient(network, a.server)
		err := client.Call(ctx, audit.Mount, nil, nil)
		if err == nil {
			return client, nil
		}
		client.Close()
		if _, refused := errors.AsType[*oncrpc.Error](err); !refused {
			return nil, err
		}
	}
	address, err := rpcbind.Lookup(ctx, network, host, audit.Mount.Program, audit.Mount.Version)
	if err != nil {
		return nil, fmt.Errorf("cannot find MOUNT through the portmapper of %s (%w); give --mount-port", host, err)
	}
	return dialer.Dial(ctx, network, address.String())
}

// conclude prints the JSON, or the line that ends the text.
func (a *auditing) conclude(w io.Writer, report *audit.Report) (err error) {
	switch faults := report.Faults(); {
	case a.json:
		err = printJSON(w, report)
	case len(faults) > 0:
		_, err = fmt.Fprintf(w, "\nA write can run twice, or be lost: %s.\n", strings.Join(faults, ", "))
	case report.Complete && report.Decided():
		_, err = fmt.Fprintln(w, "\nNo copy from the same port ran again, and no different call got a replay.")
	}
	return err
}

// verdict gives the audit its exit status, and says what to do about an early end.
func (a *auditing) verdict(report *audit.Report, address string, err error) error {
	_, refused := errors.AsType[*oncrpc.Error](err)
	switch advice := a.kerberos.explain(err, address); {
	case errors.Is(err, context.Canceled):
		err = errInterrupted
	case advice != nil:
		err = advice
	case errors.Is(err, audit.ErrIndistinct):
		return fmt.Errorf("%w; name a call that changes something, with %s where a fresh name goes", err, audit.Placeholder)
	case errors.Is(err, audit.ErrNoReply) && report.Began:
		err = fmt.Errorf("%s stopped answering (%w); the findings until then stand", address, err)
	case errors.Is(err, audit.ErrNoReply):
		err = fmt.Errorf("%s: %w; check --server and --udp, or raise --timeout", address, err)
	case errors.Is(err, oncrpc.ErrAuthTooWeak), errors.Is(err, fs.ErrPermission):
		err = fmt.Errorf("%s: %w; it may want --reserved-port, --auth-sys, --uid, --sec or --tls-ca", address, err)
	case refused && !report.Began:
		err = fmt.Errorf("%s: %w; check that it serves this program", address, err)
	}
	switch {
	case len(report.Faults()) > 0:
		return exitWith(exitNo, err)
	case !report.Began && err != errInterrupted:
		return err
	case err != nil || !report.Decided():
		return exitWith(exitUnknown, err)
	}
	return nil
}
