package oncrpc

import (
	"fmt"
	"unique"

	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/xdr"
)

// A Flavor is a kind of credential.
type Flavor uint32

// The flavors that every server takes (RFC 5531 §10.1 and appendix A). Others need an
// [Authenticator].
const (
	AuthNone Flavor = 0
	AuthSys  Flavor = 1
)

// The bounds of AUTH_SYS.
const (
	maxMachine = wire.MaxMachine
	maxGIDs    = wire.MaxGIDs
)

// Cred is who a caller says it is. Nothing proves it. The zero value is AUTH_NONE,
// and the fields after Flavor belong to [AuthSys].
type Cred struct {
	Flavor   Flavor
	Stamp    uint32 // any number that the caller likes
	Machine  string // at most 255 bytes
	UID, GID uint32
	GIDs     []uint32 // at most 16
}

func (c *Cred) encode() (wire.Auth, error) {
	switch c.Flavor {
	case AuthNone:
		return wire.Auth{}, nil
	case AuthSys:
		return wire.AuthSys(c.Stamp, c.Machine, c.UID, c.GID, c.GIDs)
	}
	return wire.Auth{}, fmt.Errorf("credential flavor %d is not supported", c.Flavor)
}

// decode reports false if a is an AUTH_SYS credential that is not valid.
func (c *Cred) decode(a *wire.Auth, gids *[maxGIDs]uint32) bool {
	*c = Cred{Flavor: Flavor(a.Flavor)}
	if c.Flavor != AuthSys {
		return true
	}
	var d xdr.Decoder
	d.Reset(a.Body)
	d.Borrow()
	c.Stamp = d.Uint32()
	// Interning gives handlers a string that they may keep, without a copy for each call.
	c.Machine = unique.Make(d.String(maxMachine)).Value()
	c.UID = d.Uint32()
	c.GID = d.Uint32()
	c.GIDs = gids[:d.Count(maxGIDs, 4, 0)]
	for i := range c.GIDs {
		c.GIDs[i] = d.Uint32()
	}
	return d.Err() == nil
}
