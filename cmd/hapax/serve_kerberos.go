package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/oncrpc/gss"
)

// serveKerberos is --keytab and --min-sec.
type serveKerberos struct {
	config gss.ServerConfig
	server *gss.Server // nil without --keytab
}

func (k *serveKerberos) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&k.config.Keytab, "keytab", "", "demand Kerberos, with the service's keys in this `FILE`")
	k.config.MinSecurity = gss.Krb5
	optionalChoiceVar(cmd, &k.config.MinSecurity, "min-sec", "with --keytab, the least security that a call needs", gss.Krb5, gss.Krb5i, gss.Krb5p)
}

func (s *serve) configureKerberos(flags *pflag.FlagSet) (err error) {
	k := &s.kerberos
	switch {
	case k.config.Keytab != "":
	case flags.Changed("keytab"): // an unset shell variable must not open the server to all
		return errors.New("--keytab is empty; give a file, or leave the flag out")
	case flags.Changed("min-sec"):
		return errors.New("--min-sec needs --keytab FILE")
	default:
		return nil
	}
	if s.store.Node != "" && s.clusterTLS() == nil {
		return errors.New("--keytab does not guard the port for the other nodes, through which anyone could write; " +
			"give --cluster-tls-cert, --cluster-tls-key and --cluster-tls-ca")
	}
	k.config.Logger = s.log
	k.server, err = gss.NewServer(k.config)
	if err != nil {
		return fmt.Errorf("--keytab: %w", err)
	}
	k.server.Protect(&s.rpc)
	s.onReload("the file of --keytab", k.server.Reload)
	return nil
}

func (s *serve) announceKerberos() {
	if k := &s.kerberos; k.server != nil {
		fmt.Fprintf(s.out, "calls need Kerberos (at least %v), for %s\n", k.config.MinSecurity, terminal.Safe(strings.Join(k.server.Principals(), " or ")))
	}
}
