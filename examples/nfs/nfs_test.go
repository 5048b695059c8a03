package main

import (
	"slices"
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
	dir, _ := fs.create(in(fs.root, "dir"), NF3DIR, oncrpc.Cred{}, NewAttr{})
	inner, _ := fs.create(in(dir, "inner"), NF3DIR, oncrpc.Cred{}, NewAttr{})
	f, _ := fs.create(in(fs.root, "file"), NF3REG, oncrpc.Cred{}, NewAttr{Size: new(uint64(1))})

	for name, c := range map[string]struct{ got, want Status }{
		"a handle of another run":   {create(in(newFileSystem().root, "x"), NF3REG, NewAttr{}), NFS3ERR_STALE},
		"a name with a slash":       {create(in(dir, "a/b"), NF3REG, NewAttr{}), NFS3ERR_INVAL},
		"a long name":               {create(in(dir, strings.Repeat("x", maxName+1)), NF3REG, NewAttr{}), NFS3ERR_NAMETOOLONG},
		"a file in a file":          {create(in(f, "x"), NF3REG, NewAttr{}), NFS3ERR_NOTDIR},
		"more than there is room":   {create(in(dir, "x"), NF3REG, NewAttr{Size: new(uint64(maxBytes))}), NFS3ERR_NOSPC},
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

func TestAListingGoesOnWhileItsFilesAreRemoved(t *testing.T) {
	fs := newFileSystem()
	names := strings.Split("abcdefghij", "")
	for _, name := range names {
		fs.create(Place{Dir: fs.root.handle, Name: name}, NF3REG, oncrpc.Cred{}, NewAttr{})
	}
	var listed []string
	args := ReaddirArgs{Dir: fs.root.handle, MaxBytes: 200}
	for range 4 { // three entries fit in a reply
		result, _ := fs.Readdir(t.Context(), nil, args)
		for e := result.OK.Entries; e != nil; e = e.Next {
			listed = append(listed, e.Name)
			fs.remove(Place{Dir: args.Dir, Name: e.Name}, NF3REG)
			args.Cookie = e.Cookie
		}
		if result.OK.AtEnd != (len(listed) == len(names)) {
			t.Fatalf("after %q, the end is %v", listed, result.OK.AtEnd)
		}
	}
	if !slices.Equal(listed, names) {
		t.Errorf("listed %q", listed)
	}
}
