package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestRefusalsLeaveTheTreeAsItWas(t *testing.T) {
	fs := newFileSystem()
	in := func(dir *file, name string) Place { return Place{Dir: dir.handle, Name: name} }
	create := func(p Place, kind FileType, attr NewAttr) Status {
		_, status := fs.create(p, kind, oncrpc.Cred{}, attr)
		return status
	}
	write := func(f *file, offset uint64) Status {
		result, _ := fs.Write(t.Context(), nil, WriteArgs{File: f.handle, Offset: offset, Data: []byte("x")})
		return result.Status
	}
	truncateIf := func(f *file, ctime Timestamp) Status {
		result, _ := fs.Setattr(t.Context(), nil, SetattrArgs{File: f.handle, Attr: NewAttr{Size: new(uint64(0))}, IfCtime: &ctime})
		return result.Status
	}
	dir, _ := fs.create(in(fs.root, "dir"), NF3DIR, oncrpc.Cred{}, NewAttr{})
	inner, _ := fs.create(in(dir, "inner"), NF3DIR, oncrpc.Cred{}, NewAttr{})
	f, _ := fs.create(in(fs.root, "file"), NF3REG, oncrpc.Cred{}, NewAttr{Size: new(uint64(1))})
	tinyListing, _ := fs.Readdir(t.Context(), nil, ReaddirArgs{Dir: fs.root.handle, MaxBytes: 110})
	mounted, _ := mounter{fs: fs}.Mnt(t.Context(), nil, "/dir/missing/x")

	for name, c := range map[string]struct{ got, want Status }{
		"a handle of another run":   {create(in(newFileSystem().root, "x"), NF3REG, NewAttr{}), NFS3ERR_STALE},
		"a name with a slash":       {create(in(dir, "a/b"), NF3REG, NewAttr{}), NFS3ERR_INVAL},
		"a long name":               {create(in(dir, strings.Repeat("x", maxName+1)), NF3REG, NewAttr{}), NFS3ERR_NAMETOOLONG},
		"a file in a file":          {create(in(f, "x"), NF3REG, NewAttr{}), NFS3ERR_NOTDIR},
		"more bytes than are free":  {create(in(dir, "x"), NF3REG, NewAttr{Size: new(uint64(maxBytes))}), NFS3ERR_NOSPC},
		"a size that wraps":         {create(in(dir, "x"), NF3REG, NewAttr{Size: new(uint64(1<<64 - 1))}), NFS3ERR_FBIG},
		"a name that is taken":      {create(in(dir, "inner"), NF3REG, NewAttr{}), NFS3ERR_EXIST},
		"SETATTR of a changed file": {truncateIf(f, Timestamp{}), NFS3ERR_NOT_SYNC},
		"a listing with no space":   {tinyListing.Status, NFS3ERR_TOOSMALL},
		"a mount of a missing path": {mounted.Status, NFS3ERR_NOENT},
		"a file onto itself":        {fs.rename(in(fs.root, "file"), in(fs.root, "file")), NFS3_OK},
		"an offset that wraps":      {write(f, 1<<64-1), NFS3ERR_FBIG},
		"a write to a directory":    {write(dir, 0), NFS3ERR_ISDIR},
		"RMDIR of a full directory": {fs.remove(in(fs.root, "dir"), NF3DIR), NFS3ERR_NOTEMPTY},
		"REMOVE of a directory":     {fs.remove(in(dir, "inner"), NF3REG), NFS3ERR_ISDIR},
		"a directory into itself":   {fs.rename(in(fs.root, "dir"), in(inner, "x")), NFS3ERR_INVAL},
		"a file over a directory":   {fs.rename(in(fs.root, "file"), in(dir, "inner")), NFS3ERR_ISDIR},
	} {
		if c.got != c.want {
			t.Errorf("%s: %v, want %v", name, c.got, c.want)
		}
	}
	if len(fs.files) != 4 || fs.used != 1 || len(fs.root.children) != 2 || len(dir.children) != 1 {
		t.Errorf("%d files of %d bytes are left", len(fs.files), fs.used)
	}
}

func TestOnlyARemovalMakesSpaceInAFullTree(t *testing.T) {
	fs := newFileSystem()
	first, second := Place{Dir: fs.root.handle, Name: "first"}, Place{Dir: fs.root.handle, Name: "second"}
	fs.create(first, NF3REG, oncrpc.Cred{}, NewAttr{Size: new(uint64(1))})
	for i := len(fs.files); i < maxFiles; i++ {
		fs.files[strconv.Itoa(i)] = nil
	}
	if _, status := fs.create(second, NF3REG, oncrpc.Cred{}, NewAttr{}); status != NFS3ERR_NOSPC {
		t.Errorf("in a full tree: %v", status)
	}
	fs.remove(first, NF3REG)
	if _, status := fs.create(second, NF3REG, oncrpc.Cred{}, NewAttr{}); status != NFS3_OK || fs.used != 0 {
		t.Errorf("after a removal: %v, with %d bytes used", status, fs.used)
	}
}

func TestCreateOfAFileThatExists(t *testing.T) {
	fs := newFileSystem()
	args := CreateArgs{Place: Place{Dir: fs.root.handle, Name: "file"}}
	for i, c := range []struct {
		mode     CreateMode
		verifier Verifier
		want     Status
	}{
		{EXCLUSIVE, Verifier{1}, NFS3_OK},
		{EXCLUSIVE, Verifier{1}, NFS3_OK},
		{EXCLUSIVE, Verifier{2}, NFS3ERR_EXIST},
		{GUARDED, Verifier{}, NFS3ERR_EXIST},
		{UNCHECKED, Verifier{}, NFS3_OK},
	} {
		args.How.Mode = c.mode
		args.How.Verifier = c.verifier
		if result, _ := fs.Create(t.Context(), new(oncrpc.Call), args); result.Status != c.want {
			t.Errorf("create %d, %v: %v, want %v", i, c.mode, result.Status, c.want)
		}
	}
}

func TestOnlyNullNeedsNoPrincipal(t *testing.T) {
	handler := onlyPrincipals(oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error { return nil }))
	for procedure, want := range map[uint32]error{0: nil, MKDIR: oncrpc.ErrAuthTooWeak} {
		if err := handler.ServeRPC(t.Context(), &oncrpc.Call{Proc: oncrpc.Proc{Procedure: procedure}}); err != want {
			t.Errorf("procedure %d: %v, want %v", procedure, err, want)
		}
	}
}

func TestAListingGoesOnWhileItsFilesAreRemoved(t *testing.T) {
	fs := newFileSystem()
	names := strings.Split("abcdefghij", "")
	for _, name := range names {
		fs.create(Place{Dir: fs.root.handle, Name: name}, NF3REG, oncrpc.Cred{}, NewAttr{})
	}
	var listed []string
	args := ReaddirArgs{Dir: fs.root.handle, MaxBytes: 200}
	for page := range 4 { // three entries fit in a reply
		result, _ := fs.Readdir(t.Context(), nil, args)
		for e := result.OK.Entries; e != nil; e = e.Next {
			listed = append(listed, e.Name)
			fs.remove(Place{Dir: args.Dir, Name: e.Name}, NF3REG)
			args.Cookie = e.Cookie
		}
		if result.OK.AtEnd != (page == 3) {
			t.Fatalf("after %q, the end is %v", listed, result.OK.AtEnd)
		}
	}
	if !slices.Equal(listed, names) {
		t.Errorf("listed %q", listed)
	}
}
