package krb5

// Getting tickets: from the cache, or from the KDC.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"
)

// Credentials get tickets for one principal. They are safe for concurrent use.
type Credentials struct {
	owner      principal
	profile    profile
	configPath string
	cacheName  string // one of these two is set
	keytabPath string

	turn    chan struct{}      // holds a token while tickets is in use
	tickets map[string]*Ticket // by service
}

func newCredentials() (*Credentials, error) {
	c := &Credentials{
		configPath: cmp.Or(os.Getenv("KRB5_CONFIG"), "/etc/krb5.conf"),
		turn:       make(chan struct{}, 1),
		tickets:    map[string]*Ticket{},
	}
	var err error
	c.profile, err = readProfile(c.configPath)
	return c, err
}

// FromCache returns the credentials in a ticket cache. An empty name is the user's own.
func FromCache(name string) (*Credentials, error) {
	c, err := newCredentials()
	if err != nil {
		return nil, err
	}
	c.cacheName = cmp.Or(name, defaultCacheName(c.profile))
	cache, err := readCache(c.cacheName)
	if err != nil {
		return nil, err
	}
	c.owner = cache.owner
	return c, nil
}

// FromKeytab returns the credentials of a principal in a keytab.
func FromKeytab(path, name string) (*Credentials, error) {
	c, err := newCredentials()
	if err != nil {
		return nil, err
	}
	c.keytabPath = path
	_, entries, err := c.readKeys(name)
	if err != nil {
		return nil, err
	}
	c.owner = entries[0].owner
	return c, nil
}

func (c *Credentials) readKeys(name string) (*keytab.Keytab, []keytabEntry, error) {
	k, err := ReadKeytab(c.keytabPath)
	if err != nil {
		return nil, nil, err
	}
	entries, err := k.find(name)
	return k.file, entries, err
}

// Principal returns whose the credentials are.
func (c *Credentials) Principal() string { return c.owner.String() }

// Ticket returns a ticket for a service, which is NAME@HOST or a principal such as
// NAME/HOST@REALM. It passes over a ticket that a server has refused, if it can get another.
//
// If ctx ends first, the error is ctx's. gokrb5's exchange with the KDC cannot be stopped,
// so it goes on to its own time-out, and keeps the turn until then.
func (c *Credentials) Ticket(ctx context.Context, service string, refused *Ticket) (*Ticket, error) {
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	var ticket *Ticket
	done := make(chan error, 1)
	go func() {
		defer func() { <-c.turn }()
		var err error
		ticket, err = c.fetch(service, refused)
		done <- err
	}()
	select {
	case err := <-done:
		return ticket, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// fetch needs the turn.
func (c *Credentials) fetch(service string, refused *Ticket) (*Ticket, error) {
	t := c.tickets[service]
	if t.isValid() && t != refused {
		return t, nil
	}
	target, err := c.parseService(service)
	if err != nil {
		return nil, err
	}
	if c.keytabPath != "" {
		t, err = c.ticketByKeytab(target)
	} else {
		t, err = c.ticketByCache(target, refused != nil)
	}
	if err != nil {
		return nil, err
	}
	c.tickets[service] = t
	return t, nil
}

func (t *Ticket) isValid() bool { return t != nil && time.Now().Before(t.Expires) }

// parseService leaves the realm empty if nothing names one. It never asks DNS for a
// host's true name, since a forged reply would choose the service.
func (c *Credentials) parseService(service string) (principal, error) {
	name, place, _ := strings.Cut(service, "@")
	parts, realm := strings.Split(name, "/"), place
	if len(parts) == 1 {
		parts = append(parts, strings.ToLower(strings.TrimSuffix(place, ".")))
		realm = ""
	}
	if slices.Contains(parts, "") {
		return principal{}, fmt.Errorf("%q is not the name of a service; write NAME@HOST", service)
	}
	realm = cmp.Or(realm, c.profile.realmOf(parts[1]))
	return principal{types.PrincipalName{NameType: nametype.KRB_NT_SRV_HST, NameString: parts}, realm}, nil
}

// granter is the service at the KDC of one realm that gives tickets for another, or the same.
func granter(at, of string) principal {
	return principal{types.PrincipalName{NameType: nametype.KRB_NT_SRV_INST, NameString: []string{"krbtgt", of}}, at}
}

// ticketByCache reads the cache again, since the user may have run kinit.
func (c *Credentials) ticketByCache(service principal, preferNew bool) (*Ticket, error) {
	cache, err := readCache(c.cacheName)
	if err != nil {
		return nil, err
	}
	if cache.owner.String() != c.Principal() { // under another name, a retry would run again
		return nil, fmt.Errorf("the tickets in %s are now those of %s; run kinit %s", c.cacheName, cache.owner, c.owner)
	}
	held, login := cache.find(service), cache.find(granter(c.owner.realm, c.owner.realm))
	switch expired := cmp.Or(login, held); {
	case held.isValid() && (!preferNew || !login.isValid()):
		return held, nil
	case login.isValid():
		return c.ask(login, service)
	case expired != nil:
		return nil, fmt.Errorf("the ticket of %s expired at %s; run kinit", c.owner, expired.Expires.Format(time.DateTime+" MST"))
	}
	return nil, fmt.Errorf("there is no ticket for %s in %s; run kinit", service.name.PrincipalNameString(), c.cacheName)
}

// ticketByKeytab reads the keytab again, since the keys may have changed.
func (c *Credentials) ticketByKeytab(service principal) (*Ticket, error) {
	file, entries, err := c.readKeys(c.Principal())
	if err != nil {
		return nil, err
	}
	kdc := c.kdcClient(file)
	defer kdc.Destroy()
	offered := &kdc.Config.LibDefaults.DefaultTktEnctypeIDs
	*offered = nil
	for _, s := range suites {
		if slices.ContainsFunc(entries, func(e keytabEntry) bool { return e.key.id == s.id }) {
			*offered = append(*offered, s.id)
		}
	}
	var reply messages.ASRep
	err = contain(func() error {
		request, err := messages.NewASReqForTGT(c.owner.realm, kdc.Config, c.owner.name)
		if err != nil {
			return err
		}
		reply, err = kdc.ASExchange(c.owner.realm, request, 0)
		return err
	})
	if err != nil {
		return nil, c.explain(err, granter(c.owner.realm, c.owner.realm))
	}
	return c.ask(c.ticketOf(&reply.KDCRepFields), service)
}

func (c *Credentials) kdcClient(keys *keytab.Keytab) *client.Client {
	kdc := client.NewWithKeytab(c.owner.name.PrincipalNameString(), c.owner.realm, keys, c.profile.kdcConfig(), client.DisablePAFXFAST(true))
	kdc.Credentials.SetCName(c.owner.name)
	return kdc
}

func (c *Credentials) ticketOf(reply *messages.KDCRepFields) *Ticket {
	return &Ticket{Expires: reply.DecryptedEncPart.EndTime, client: c.owner, sealed: reply.Ticket, key: reply.DecryptedEncPart.Key}
}

// ask trades the ticket of a login for a service's, by way of the service's realm.
func (c *Credentials) ask(login *Ticket, service principal) (*Ticket, error) {
	service.realm = cmp.Or(service.realm, c.owner.realm)
	if service.realm != c.owner.realm {
		var err error
		login, err = c.ask(login, granter(c.owner.realm, service.realm))
		if err != nil {
			return nil, err
		}
	}
	kdc := c.kdcClient(keytab.New())
	defer kdc.Destroy()
	var reply messages.TGSRep
	err := contain(func() (err error) {
		_, reply, err = kdc.TGSREQGenerateAndExchange(service.name, service.realm, login.sealed, login.key, false)
		return err
	})
	if err != nil {
		return nil, c.explain(err, service)
	}
	return c.ticketOf(&reply.KDCRepFields), nil
}

// explain says what to do about an exchange with the KDC. gokrb5 keeps only its errors' text.
func (c *Credentials) explain(err error, service principal) error {
	says := func(words ...string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(err.Error(), w) })
	}
	switch {
	case says("KDC_ERR_S_PRINCIPAL_UNKNOWN"):
		return fmt.Errorf("the KDC does not know the service %s; name the service as the server's keytab does", service)
	case says("KDC_ERR_C_PRINCIPAL_UNKNOWN"):
		return fmt.Errorf("the KDC does not know %s; add it with kadmin, or use another principal", c.owner)
	case says("KRB_AP_ERR_SKEW", "KRB_AP_ERR_TKT_NYV", "KDC_ERR_NEVER_VALID", "clock skew"):
		return errors.New("this host's clock is too far from the KDC's; set the clocks")
	case says("KRB_AP_ERR_TKT_EXPIRED"):
		return fmt.Errorf("by the KDC's clock the ticket of %s has expired; run kinit", c.owner)
	case says("KDC_ERR_ETYPE_NOSUPP"):
		return fmt.Errorf("the KDC lacks an AES key for %s or for %s; give both AES keys", c.owner, service)
	case c.keytabPath != "" && says("KDC_ERR_PREAUTH_FAILED", "keytab incorrect"):
		return fmt.Errorf("the key of %s in %s is not the KDC's; get a current keytab", c.owner, c.keytabPath)
	case says("no KDCs defined", "any defined KDCs", "SRV records", "lookup _kerberos"):
		return fmt.Errorf("%s names no KDC for the realm %s; add one, or set KRB5_CONFIG", c.configPath, service.realm)
	case says("Networking_Error"):
		return fmt.Errorf("cannot reach a KDC of the realm %s; start it, or check its address in %s", service.realm, c.configPath)
	}
	return fmt.Errorf("the KDC gave no ticket for %s (%q); see the KDC's log", service, err.Error())
}
