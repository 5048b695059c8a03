package main

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/oncrpc"
)

func emptyAccessList() *accessList {
	return &accessList{principals: map[string]right{}, commonNames: map[string]right{}}
}

func TestAccessListRefusesANameThatIsUnclear(t *testing.T) {
	for _, c := range []struct {
		name   string
		realms []string
		want   string
	}{
		{"alice@example.test", nil, "a principal needs --keytab"},
		{"alice", []string{"A.TEST", "B.TEST"}, "several realms"},
		{"CN=alice,TITLE=boss", nil, `cannot read "TITLE=boss"`},
		{"CN=alice,O", nil, `cannot read "O"`},
	} {
		if err := emptyAccessList().grant(c.name, mayWrite, c.realms, true); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.want)
		}
	}
}

func TestAccessBySubject(t *testing.T) {
	a := emptyAccessList()
	check(t, a.grant("CN=alice,O=Example", mayRead, nil, true))
	check(t, a.grant("CN=bob,CN=bob", mayWrite, nil, true))
	check(t, a.grant("CN=carol", mayRead, nil, true))
	check(t, a.grant("carol", mayWrite, nil, true))
	for text, want := range map[string]right{
		"O=Example,CN=alice":           mayRead,
		"CN=alice":                     mayPing,
		"CN=alice,CN=alice":            mayPing,
		"CN=alice,OU=Example":          mayPing,
		"CN=alice,O=Example,OU=Guests": mayPing,
		"CN=bob,O=Other":               mayPing,
		"CN=carol":                     mayWrite, // the greater of two rights
	} {
		names, err := parseSubject(text)
		check(t, err)
		var certificate x509.Certificate
		certificate.Subject.FillFromRDNSequence(&pkix.RDNSequence{pkix.RelativeDistinguishedNameSET(names)})
		if got := a.rightOf(&certificate); got != want {
			t.Errorf("%s has the right %d, want %d", text, got, want)
		}
	}
}

func TestAccessListRefusesAReadersClerkThatIsCutShort(t *testing.T) {
	a := emptyAccessList()
	check(t, a.grant("bob@A.TEST", mayRead, []string{"A.TEST"}, false))
	a.next = oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error { return nil })
	call := &oncrpc.Call{Proc: clerkGet, Principal: "bob@A.TEST"}
	call.Args.Reset(words(0))
	if err := a.ServeRPC(t.Context(), call); err != oncrpc.ErrGarbageArgs {
		t.Errorf("got %v", err)
	}
}
