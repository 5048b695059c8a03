package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// The bounds of AUTH_SYS, from RFC 5531 appendix A.
const (
	maxAuthGroups  = 16
	maxAuthMachine = 255
)

// authFlags are --auth-sys and the flags that change its fields.
type authFlags struct {
	sys      bool
	uid, gid uint32
	groups   []string
	machine  string
}

func (f *authFlags) add(flags *pflag.FlagSet) {
	flags.BoolVar(&f.sys, "auth-sys", false, "send an AUTH_SYS credential: your user, groups and host name")
	numberVar(flags, &f.uid, "uid", 0, "send AUTH_SYS with this user")
	numberVar(flags, &f.gid, "gid", 0, "send AUTH_SYS with this group")
	flags.StringSliceVar(&f.groups, "gids", nil, "send AUTH_SYS with these further groups, as `N,N`")
	flags.StringVar(&f.machine, "machine", "", "send AUTH_SYS with this host `NAME`")
}

func (f *authFlags) cred(flags *pflag.FlagSet) (oncrpc.Cred, error) {
	if !f.sys && !slices.ContainsFunc([]string{"uid", "gid", "gids", "machine"}, flags.Changed) {
		return oncrpc.Cred{}, nil
	}
	cred := oncrpc.Cred{Flavor: oncrpc.AuthSys, UID: f.uid, GID: f.gid, Machine: f.machine}
	if !flags.Changed("uid") {
		cred.UID = uint32(os.Geteuid())
	}
	if !flags.Changed("gid") {
		cred.GID = uint32(os.Getegid())
	}
	if !flags.Changed("machine") {
		cred.Machine, _ = os.Hostname() // a name is a courtesy, and may be empty
	}
	if !flags.Changed("gids") && !flags.Changed("uid") {
		own, _ := os.Getgroups() // Windows has none
		for _, gid := range own[:min(len(own), maxAuthGroups)] {
			cred.GIDs = append(cred.GIDs, uint32(gid))
		}
	}
	for _, text := range f.groups {
		gid, err := parseNumber[uint32](strings.TrimSpace(text))
		if err != nil {
			return cred, fmt.Errorf("--gids %q: %w", text, err)
		}
		cred.GIDs = append(cred.GIDs, gid)
	}
	if len(cred.GIDs) > maxAuthGroups || len(cred.Machine) > maxAuthMachine {
		return cred, fmt.Errorf("AUTH_SYS holds at most %d --gids and %d bytes of --machine", maxAuthGroups, maxAuthMachine)
	}
	return cred, nil
}
