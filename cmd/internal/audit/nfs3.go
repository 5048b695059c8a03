package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// The numbers and bounds of RFC 1813.
const (
	nfsProgram = 100003
	nfsLookup  = 3
	nfsMkdir   = 9
	nfsRemove  = 12
	nfsRmdir   = 13

	mountMnt  = 1
	mountUmnt = 3

	maxHandle = 64
	maxPath   = 1024
)

// Mount is the MOUNT program that goes with NFS version 3.
var Mount = oncrpc.Proc{Program: 100005, Version: 3}

// An nfsStatus is an nfsstat3 or a mountstat3, which agree where both have a number.
type nfsStatus uint32

const (
	nfsOK     nfsStatus = 0
	nfsNoEnt  nfsStatus = 2
	nfsAccess nfsStatus = 13
	nfsExist  nfsStatus = 17
)

func (s nfsStatus) Error() string {
	meanings := map[nfsStatus]string{
		1: "not permitted", nfsNoEnt: "no such directory", 5: "I/O error", nfsAccess: "access denied", nfsExist: "it exists",
		20: "not a directory", 22: "invalid argument", 28: "no space", 30: "read-only file system", 63: "name too long",
		66: "directory not empty", 69: "over quota", 70: "stale handle", 10004: "not supported", 10008: "try later",
	}
	if meaning, ok := meanings[s]; ok {
		return meaning
	}
	return fmt.Sprintf("status %d", uint32(s))
}

// Is lets the command advise on credentials.
func (s nfsStatus) Is(target error) bool {
	return target == fs.ErrPermission && (s == 1 || s == nfsAccess)
}

// nfs3 writes with MKDIR, whose second run finds that the directory exists.
type nfs3 struct {
	export    string
	name      string // of the audit's own directory
	dialMount func(context.Context) (*oncrpc.Client, error)

	mount     *oncrpc.Client
	mounted   bool
	root, dir []byte          // handles, once they are known
	names     map[string]bool // all that may have been made in dir
}

// NFS3 returns an export of an NFSv3 server as a target. dialMount reaches its [Mount] program.
func NFS3(export string, dialMount func(context.Context) (*oncrpc.Client, error)) Target {
	return &nfs3{export: export, name: "hapax-audit-" + randomID(), dialMount: dialMount, names: map[string]bool{}}
}

func (t *nfs3) Notice() string {
	return fmt.Sprintf("It makes %s with up to a few hundred directories in it, and removes them at the end.", t.path())
}

func (t *nfs3) path() string { return path.Join(t.export, t.name) }

func (t *nfs3) Proc() oncrpc.Proc {
	return oncrpc.Proc{Program: nfsProgram, Version: 3, Procedure: nfsMkdir}
}

const fillerName = "filler"

func (t *nfs3) open(ctx context.Context, s *socket) (err error) {
	t.root, err = t.mountExport(ctx, s.server.timeout)
	if err != nil {
		return fmt.Errorf("cannot mount %s: %w", t.export, err)
	}
	// "It exists" is no error: a copy of the call may have made it.
	_, err = t.do(ctx, s, nfsMkdir, t.root, t.name, nfsExist)
	if err == nil {
		t.dir, err = t.lookUp(ctx, s)
	} else if !errors.Is(err, errUnanswered) && ctx.Err() == nil {
		t.root = nil // nothing was made
	}
	if err == nil {
		t.names[fillerName] = true
		_, err = t.do(ctx, s, nfsMkdir, t.dir, fillerName, nfsExist)
	}
	if err != nil {
		return fmt.Errorf("cannot make %s: %w", t.path(), err)
	}
	return nil
}

func (t *nfs3) mountExport(ctx context.Context, timeout time.Duration) (root []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t.mount, err = t.dialMount(ctx)
	if err != nil {
		return nil, err
	}
	var status nfsStatus
	err = t.callMount(ctx, mountMnt, func(d *xdr.Decoder) {
		status = nfsStatus(d.Uint32())
		if status == nfsOK {
			root = bytes.Clone(d.Opaque(maxHandle))
		}
	})
	if err == nil && status != nfsOK {
		err = status
	}
	t.mounted = err == nil
	return root, err
}

func (t *nfs3) callMount(ctx context.Context, procedure uint32, results func(*xdr.Decoder)) error {
	proc := Mount
	proc.Procedure = procedure
	return t.mount.Call(ctx, proc, func(e *xdr.Encoder) { e.String(t.export, maxPath) }, results)
}

// lookUp returns the handle of the audit's directory, which MKDIR need not.
func (t *nfs3) lookUp(ctx context.Context, s *socket) ([]byte, error) {
	d, err := t.do(ctx, s, nfsLookup, t.root, t.name, nfsOK)
	if err != nil {
		return nil, err
	}
	handle := d.Opaque(maxHandle)
	return handle, d.Err()
}

// onName returns a call whose arguments are a directory and a name in it.
func onName(procedure uint32, dir []byte, name string) (call, error) {
	return newCall(procedure, func(e *xdr.Encoder) {
		e.Opaque(dir, maxHandle)
		e.String(name, xdr.Unbounded)
		if procedure == nfsMkdir {
			e.Bool(true) // set the mode,
			e.Uint32(0o700)
			e.FixedOpaque(make([]byte, 5*4)) // but not the owner, group, size or two times
		}
	})
}

// do makes a call on a name, and returns the results after a status of nfsOK or tolerated.
func (t *nfs3) do(ctx context.Context, s *socket, procedure uint32, dir []byte, name string, tolerated nfsStatus) (*xdr.Decoder, error) {
	c, err := onName(procedure, dir, name)
	if err != nil {
		return nil, err
	}
	results, err := s.call(ctx, c)
	if err != nil {
		return nil, err
	}
	d := new(xdr.Decoder)
	d.Reset(results)
	if status := nfsStatus(d.Uint32()); status != nfsOK && status != tolerated {
		return nil, status
	}
	return d, d.Err()
}

func (t *nfs3) write(name string) (call, error) {
	t.names[name] = true
	return onName(nfsMkdir, t.dir, name)
}

func (t *nfs3) accepted(results []byte) error {
	var d xdr.Decoder
	d.Reset(results)
	if status := nfsStatus(d.Uint32()); status != nfsOK {
		return untested(fmt.Sprintf("the first call failed (%v)", status))
	}
	return nil
}

// filler fails, since its directory exists. A cache stores that reply like any other.
func (t *nfs3) filler(int) (call, error) { return onName(nfsMkdir, t.dir, fillerName) }

// twoProcedures pairs an RMDIR, which succeeds, with a REMOVE, which then finds nothing.
func (t *nfs3) twoProcedures(name string) (trial, error) {
	mkdir, err := t.write(name)
	if err != nil {
		return trial{}, err
	}
	rmdir, err := onName(nfsRmdir, t.dir, name)
	return trial{setup: []call{mkdir}, first: rmdir, second: call{procedure: nfsRemove, args: rmdir.args}}, err
}

func (t *nfs3) close(ctx context.Context, s *socket) error {
	if t.mount == nil {
		return nil
	}
	defer t.mount.Close()
	err := t.removeAll(ctx, s)
	if t.mounted {
		ctx, cancel := context.WithTimeout(ctx, min(s.server.timeout, lastTry))
		defer cancel()
		t.callMount(ctx, mountUmnt, nil) // it only tidies the list that showmount prints
	}
	if err != nil {
		return fmt.Errorf("%s may be left (%w)", t.path(), err)
	}
	return nil
}

func (t *nfs3) removeAll(ctx context.Context, s *socket) error {
	if t.root == nil {
		return nil
	}
	names := slices.Collect(maps.Keys(t.names))
	err := inParallel(ctx, len(names), func(ctx context.Context, i int) error {
		_, err := t.do(ctx, s, nfsRmdir, t.dir, names[i], nfsOK)
		if _, answered := errors.AsType[nfsStatus](err); answered {
			return nil // some names were never made; if one is left, the last call will say so
		}
		return err
	})
	if err == nil {
		_, err = t.do(ctx, s, nfsRmdir, t.root, t.name, nfsNoEnt)
	}
	return err
}
