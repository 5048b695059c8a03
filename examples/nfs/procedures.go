package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// These methods make a fileSystem an NFSV3Server. NFS reports a failure in the
// result's status. A Go error would refuse the call itself.

func (fs *fileSystem) Getattr(_ context.Context, _ *oncrpc.Call, h Handle) (GetattrResult, error) {
	f, status := fs.find(h, 0)
	if status != NFS3_OK {
		return GetattrResult{Status: status}, nil
	}
	return GetattrResult{Attr: f.Attr}, nil
}

func (fs *fileSystem) Setattr(_ context.Context, _ *oncrpc.Call, arg SetattrArgs) (ChangeResult, error) {
	f, status := fs.find(arg.File, 0)
	if status != NFS3_OK {
		return ChangeResult{Status: status}, nil
	}
	if arg.IfCtime != nil && *arg.IfCtime != f.Ctime {
		return ChangeResult{Status: NFS3ERR_NOT_SYNC}, nil
	}
	status = fs.set(f, arg.Attr)
	return ChangeResult{Status: status, Change: Change{After: &f.Attr}}, nil
}

func (fs *fileSystem) Lookup(_ context.Context, _ *oncrpc.Call, arg Place) (LookupResult, error) {
	f, status := fs.find(arg.Dir, NF3DIR)
	if status != NFS3_OK {
		return LookupResult{Status: status}, nil
	}
	f = f.child(arg.Name)
	if f == nil {
		return LookupResult{Status: NFS3ERR_NOENT}, nil
	}
	return LookupResult{OK: LookupOK{File: f.handle, Attr: &f.Attr}}, nil
}

func (f *file) child(name string) *file {
	switch name {
	case ".":
		return f
	case "..":
		return f.parent
	}
	return f.children[name]
}

func (fs *fileSystem) Access(_ context.Context, _ *oncrpc.Call, arg AccessArgs) (AccessResult, error) {
	_, status := fs.find(arg.File, 0)
	return AccessResult{Status: status, OK: AccessOK{Rights: arg.Rights}}, nil
}

func (fs *fileSystem) Read(_ context.Context, _ *oncrpc.Call, arg Extent) (ReadResult, error) {
	f, status := fs.find(arg.File, NF3REG)
	if status != NFS3_OK {
		return ReadResult{Status: status}, nil
	}
	rest := f.data[min(arg.Offset, f.Size):]
	n := min(arg.Count, maxTransfer, uint32(len(rest)))
	return ReadResult{OK: ReadOK{Attr: &f.Attr, Count: n, AtEnd: int(n) == len(rest), Data: rest[:n]}}, nil
}

func (fs *fileSystem) Write(_ context.Context, _ *oncrpc.Call, arg WriteArgs) (WriteResult, error) {
	f, status := fs.find(arg.File, NF3REG)
	if status != NFS3_OK {
		return WriteResult{Status: status}, nil
	}
	if arg.Offset > maxBytes {
		return WriteResult{Status: NFS3ERR_FBIG}, nil
	}
	before := OldAttr{Size: f.Size, Mtime: f.Mtime, Ctime: f.Ctime}
	status = fs.resize(f, max(f.Size, arg.Offset+uint64(len(arg.Data))))
	if status != NFS3_OK {
		return WriteResult{Status: status}, nil
	}
	n := copy(f.data[arg.Offset:], arg.Data)
	// Memory is as stable as this server gets, so clients need not send COMMIT.
	return WriteResult{OK: WriteOK{Change: Change{&before, &f.Attr}, Count: uint32(n), Stability: FILE_SYNC, Boot: fs.boot}}, nil
}

func (fs *fileSystem) Commit(_ context.Context, _ *oncrpc.Call, arg Extent) (CommitResult, error) {
	_, status := fs.find(arg.File, NF3REG)
	return CommitResult{Status: status, OK: CommitOK{Boot: fs.boot}}, nil
}

func (fs *fileSystem) Create(_ context.Context, call *oncrpc.Call, arg CreateArgs) (CreateResult, error) {
	how := arg.How
	f, status := fs.create(arg.Place, NF3REG, call.Cred, how.Attr)
	switch {
	case status == NFS3_OK && how.Mode == EXCLUSIVE:
		f.verifier = &how.Verifier
	case status == NFS3ERR_EXIST && how.Mode == EXCLUSIVE && f.verifier != nil && *f.verifier == how.Verifier:
		status = NFS3_OK // the file is this caller's own, from an earlier try
	case status == NFS3ERR_EXIST && how.Mode == UNCHECKED && f.Type == NF3REG:
		status = fs.set(f, NewAttr{Size: how.Attr.Size})
	}
	return created(f, status), nil
}

func (fs *fileSystem) Mkdir(_ context.Context, call *oncrpc.Call, arg MkdirArgs) (CreateResult, error) {
	return created(fs.create(arg.Place, NF3DIR, call.Cred, arg.Attr)), nil
}

func created(f *file, status Status) CreateResult {
	if status != NFS3_OK {
		return CreateResult{Status: status}
	}
	return CreateResult{OK: CreateOK{File: &f.handle, Attr: &f.Attr}}
}

func (fs *fileSystem) Remove(_ context.Context, _ *oncrpc.Call, arg Place) (ChangeResult, error) {
	return ChangeResult{Status: fs.remove(arg, NF3REG)}, nil
}

func (fs *fileSystem) Rmdir(_ context.Context, _ *oncrpc.Call, arg Place) (ChangeResult, error) {
	return ChangeResult{Status: fs.remove(arg, NF3DIR)}, nil
}

func (fs *fileSystem) Rename(_ context.Context, _ *oncrpc.Call, arg RenameArgs) (RenameResult, error) {
	return RenameResult{Status: fs.rename(arg.From, arg.To)}, nil
}

// Readdir lists by file ID, which is also the cookie. So a listing goes on in
// the right place while its files are being removed.
func (fs *fileSystem) Readdir(_ context.Context, _ *oncrpc.Call, arg ReaddirArgs) (ReaddirResult, error) {
	dir, status := fs.find(arg.Dir, NF3DIR)
	if status != NFS3_OK {
		return ReaddirResult{Status: status}, nil
	}
	var entries []Entry
	for name, f := range dir.children {
		if f.FileID > arg.Cookie {
			entries = append(entries, Entry{FileID: f.FileID, Name: name, Cookie: f.FileID})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Cookie, b.Cookie) })

	list := ReaddirOK{Attr: &dir.Attr, AtEnd: true}
	const listSize, entrySize = 108, 27 // on the wire, with the most padding
	size := listSize
	last := &list.Entries
	for i := range entries {
		size += entrySize + len(entries[i].Name)
		if size > int(min(arg.MaxBytes, maxTransfer)) {
			list.AtEnd = false
			break
		}
		*last = &entries[i]
		last = &entries[i].Next
	}
	if list.Entries == nil && !list.AtEnd {
		return ReaddirResult{Status: NFS3ERR_TOOSMALL}, nil
	}
	return ReaddirResult{OK: list}, nil
}

// Readdirplus gives the status that makes a client use READDIR. PROC_UNAVAIL would not.
func (fs *fileSystem) Readdirplus(context.Context, *oncrpc.Call, ReaddirplusArgs) (ReaddirplusResult, error) {
	return ReaddirplusResult{Status: NFS3ERR_NOTSUPP}, nil
}

func (fs *fileSystem) Fsstat(context.Context, *oncrpc.Call, Handle) (FsstatResult, error) {
	bytes, files := maxBytes-fs.used, uint64(maxFiles-len(fs.files))
	return FsstatResult{OK: FsstatOK{
		TotalBytes: maxBytes, FreeBytes: bytes, AvailableBytes: bytes,
		TotalFiles: maxFiles, FreeFiles: files, AvailableFiles: files,
	}}, nil
}

func (fs *fileSystem) Fsinfo(context.Context, *oncrpc.Call, Handle) (FsinfoResult, error) {
	sizes := TransferSizes{Max: maxTransfer, Preferred: maxTransfer, Multiple: 4096}
	return FsinfoResult{OK: FsinfoOK{
		Read: sizes, Write: sizes, PreferredReaddir: maxTransfer, MaxFileSize: maxBytes,
		TimeStep: Timestamp{Nanoseconds: 1}, Properties: FSF3_HOMOGENEOUS | FSF3_CANSETTIME,
	}}, nil
}

func (fs *fileSystem) Pathconf(context.Context, *oncrpc.Call, Handle) (PathconfResult, error) {
	return PathconfResult{OK: PathconfOK{MaxLinks: 1, MaxName: maxName, RefusesLongNames: true, CasePreserving: true}}, nil
}

// A mounter is a MountV3Server that lets clients mount any directory. It keeps no list of them.
type mounter struct {
	UnimplementedMountV3Server
	fs      *fileSystem
	flavors []uint32 // what NFS takes
}

func (m mounter) Mnt(_ context.Context, _ *oncrpc.Call, path Path) (MountResult, error) {
	dir := m.fs.root
	for name := range strings.FieldsFuncSeq(string(path), func(r rune) bool { return r == '/' }) {
		dir = dir.child(name)
		if dir == nil {
			return MountResult{Status: NFS3ERR_NOENT}, nil
		}
	}
	return MountResult{Status: dir.is(NF3DIR), OK: MountOK{Root: dir.handle, Flavors: m.flavors}}, nil
}

func (mounter) Umnt(context.Context, *oncrpc.Call, Path) error { return nil }

func (mounter) Export(context.Context, *oncrpc.Call) (ExportList, error) {
	return &Exported{Path: "/"}, nil
}
