package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/gss"
)

// usualServices are the names in Kerberos of the programs that have one by custom.
var usualServices = map[uint32]string{kvprog.KV_PROG: "kv", 100003: "nfs", 100005: "nfs"}

// kerberosFlags are --sec and the flags that go with it, for any command that makes calls.
type kerberosFlags struct {
	config gss.ClientConfig
}

func (f *kerberosFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	optionalChoiceVar(cmd, &f.config.Security, "sec", "use Kerberos: krb5 proves who calls, krb5i also signs the data, krb5p also encrypts it", gss.Krb5, gss.Krb5i, gss.Krb5p)
	flags.StringVar(&f.config.Service, "service", "", "the server's `NAME@HOST` in Kerberos (default: kv, or nfs for NFS, at the host in --server)")
	flags.StringVar(&f.config.Keytab, "keytab", "", "get tickets with the keys in this `FILE` (default: use those of kinit)")
	flags.StringVar(&f.config.Principal, "principal", "", "call as the principal of this `NAME` in --keytab")
}

func (f *kerberosFlags) isSet() bool { return f.config.Security != 0 }

// apply makes a dialer's clients use Kerberos, if --sec says so. Set the dialer's Cred
// first. server is HOST or HOST:PORT as the user gave it, since a portmapper's word proves
// nothing. If it is empty, each client's own address names its service.
func (f *kerberosFlags) apply(ctx context.Context, dialer *oncrpc.Dialer, program uint32, server string) error {
	config := f.config
	switch {
	case config == gss.ClientConfig{}:
		return nil
	case !f.isSet():
		return errors.New("--service, --keytab and --principal do not turn Kerberos on: give --sec too")
	case config.Principal != "" && config.Keytab == "":
		return errors.New("--principal needs --keytab; or leave it out, and run kinit")
	case dialer.Cred.Flavor != oncrpc.AuthNone:
		return errors.New("a call has one credential: give --sec or AUTH_SYS, and not both")
	case config.Service == "" && usualServices[program] == "":
		return errors.New("--sec needs --service NAME@HOST, the server's name in Kerberos")
	case config.Service == "":
		config.Service = usualServices[program]
	}
	if server != "" && !strings.ContainsAny(config.Service, "@/") {
		host, _, err := net.SplitHostPort(server)
		if err != nil {
			host = strings.Trim(server, "[]")
		}
		config.Service += "@" + host
	}
	client, err := untilInterrupt(ctx, func() (*gss.Client, error) { return gss.NewClient(config) }) // a file may be a pipe
	if err != nil {
		return err
	}
	dialer.NewAuth = client.NewAuth
	return nil
}

// explain returns a line for a call that Kerberos or --min-sec kept from running, or nil.
func (f *kerberosFlags) explain(err error, server string) error {
	cause, isKerberos := errors.AsType[*gss.Error](err)
	switch {
	case errors.Is(err, oncrpc.ErrUnanswered), errors.Is(err, context.Canceled):
		return nil
	case isKerberos:
		return fmt.Errorf("cannot call %s with Kerberos: %w", server, cause)
	case errors.Is(err, oncrpc.ErrAuthTooWeak) && f.config.Security == gss.Krb5p:
		return fmt.Errorf("%s demands TLS (AUTH_TOOWEAK); give --tls-ca, over TCP", server)
	case errors.Is(err, oncrpc.ErrAuthTooWeak) && f.isSet():
		return fmt.Errorf("%s demands more than --sec %v (AUTH_TOOWEAK); try --sec krb5p, or --tls-ca over TCP", server, f.config.Security)
	}
	return nil
}
