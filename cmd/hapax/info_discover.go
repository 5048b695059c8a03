package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
)

// runDiscovery lists the servers of one program that answer a broadcast to address.
func (f *infoFlags) runDiscovery(cmd *cobra.Command, address string) error {
	null, anyVersion, err := parseDiscover(f.discover)
	if err != nil {
		return fmt.Errorf("--discover %q: %w", f.discover, err)
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	found, err := f.dialer.Discover(ctx, address, null.Program, null.Version)
	if err != nil {
		return fmt.Errorf("cannot broadcast (%w); name the broadcast or multicast address of a network that this machine is on", err)
	}
	err = f.pingAndPrint(cmd, len(found), func(ctx context.Context, i int) infoEntry {
		return f.pingEndpoint(ctx, found[i], null, anyVersion)
	})
	if err == nil && len(found) == 0 {
		return exitWith(exitNo, fmt.Errorf("no server of program %d answered in %v", null.Program, f.timeout))
	}
	return err
}

// parseDiscover reads PROGRAM[/VERSION], and returns its procedure 0. Most portmappers
// answer for any version, and instruments have only version 1.
func parseDiscover(text string) (null oncrpc.Proc, anyVersion bool, _ error) {
	program, version, exact := strings.Cut(text, "/")
	number, known := wellknown.ProgramNumber(program)
	if !known {
		var err error
		number, err = parseNumber[uint32](program)
		if err != nil {
			return null, false, errors.New("want a program's number, or a name such as nfs, kv or vxi11_core")
		}
	}
	if !exact {
		return oncrpc.Proc{Program: number, Version: 1}, true, nil
	}
	versionNumber, err := parseNumber[uint32](version)
	return oncrpc.Proc{Program: number, Version: versionNumber}, !exact, err
}

func (f *infoFlags) pingEndpoint(ctx context.Context, at rpcbind.Endpoint, null oncrpc.Proc, anyVersion bool) infoEntry {
	e := rpcbind.Entry{Program: null.Program, NetID: at.Network, Address: rpcbind.UniversalAddress(at.Addr)}
	if at.Addr.Addr().Is6() {
		e.NetID += "6"
	}
	row := f.ping(ctx, e, func(ctx context.Context) error {
		rpc, err := f.dialer.RPC.Dial(ctx, at.Network, at.Addr.String())
		if err != nil {
			return err
		}
		defer rpc.Close()
		err = rpc.Call(ctx, null, nil, nil)
		if refusal, ok := errors.AsType[*oncrpc.Error](err); ok && refusal.Status == oncrpc.ProgMismatch && anyVersion {
			null.Version = refusal.High
			err = rpc.Call(ctx, null, nil, nil)
		}
		return err
	})
	row.Version = null.Version
	row.Address = at.Addr.String() // with its zone
	return row
}
