package wire

import (
	"fmt"

	"github.com/hapax-rpc/hapax/xdr"
)

// The bounds of AUTH_SYS (appendix A).
const (
	MaxMachine = 255
	MaxGIDs    = 16
)

// AuthSys returns an AUTH_SYS credential.
func AuthSys(stamp uint32, machine string, uid, gid uint32, gids []uint32) (Auth, error) {
	var e xdr.Encoder
	e.Uint32(stamp)
	e.String(machine, MaxMachine)
	e.Uint32(uid)
	e.Uint32(gid)
	e.Count(len(gids), MaxGIDs)
	for _, gid := range gids {
		e.Uint32(gid)
	}
	if e.Err() != nil {
		return Auth{}, fmt.Errorf("AUTH_SYS credential: %w", e.Err())
	}
	return Auth{Flavor: 1, Body: e.Bytes()}, nil
}
