package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"strings"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	maxBytes    = 1 << 30 // of all files together
	maxFiles    = 100_000
	maxName     = 255
	maxTransfer = 1 << 20 // bytes in one READ, WRITE or READDIR
)

// A fileSystem is a tree of files in memory.
type fileSystem struct {
	UnimplementedNFSV3Server

	mu     sync.Mutex
	boot   Verifier // begins every handle, so that those of an earlier run are stale
	root   *file
	files  map[string]*file // by handle
	lastID uint64
	used   uint64 // bytes
}

type file struct {
	Attr
	handle   Handle
	parent   *file
	children map[string]*file // of a directory
	data     []byte           // of a regular file
	verifier *Verifier        // of the exclusive CREATE that made it
}

func newFileSystem() *fileSystem {
	fs := &fileSystem{files: map[string]*file{}}
	rand.Read(fs.boot[:])
	fs.root = fs.newFile(NF3DIR, oncrpc.Cred{})
	fs.root.Mode = 0o777
	fs.root.parent = fs.root
	return fs
}

// locked runs h's calls one at a time. A result is encoded before the lock is
// released, so it may point into the tree.
func (fs *fileSystem) locked(h oncrpc.Handler) oncrpc.Handler {
	return oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		return h.ServeRPC(ctx, call)
	})
}

func (fs *fileSystem) newFile(kind FileType, owner oncrpc.Cred) *file {
	fs.lastID++
	// To tools such as find, one link means that a directory's subdirectories are not counted.
	f := &file{Attr: Attr{Type: kind, Mode: 0o644, Links: 1, UID: owner.UID, GID: owner.GID, FileID: fs.lastID, Atime: now()}}
	if kind == NF3DIR {
		f.Mode = 0o755
		f.children = map[string]*file{}
	}
	f.touch()
	f.handle = binary.BigEndian.AppendUint64(fs.boot[:], f.FileID)
	fs.files[string(f.handle)] = f
	return f
}

// find returns the file with a handle. Unless kind is 0, it must be of that kind.
func (fs *fileSystem) find(h Handle, kind FileType) (*file, Status) {
	f := fs.files[string(h)]
	switch {
	case f == nil:
		return nil, NFS3ERR_STALE
	case kind != 0:
		return f, f.is(kind)
	}
	return f, NFS3_OK
}

func (f *file) is(kind FileType) Status {
	switch {
	case f.Type == kind:
		return NFS3_OK
	case kind == NF3DIR:
		return NFS3ERR_NOTDIR
	}
	return NFS3ERR_ISDIR
}

// entry returns the directory of a place that is to change, and the file there, if any.
func (fs *fileSystem) entry(p Place) (dir, f *file, status Status) {
	dir, status = fs.find(p.Dir, NF3DIR)
	switch {
	case status != NFS3_OK:
		return nil, nil, status
	case len(p.Name) > maxName:
		return nil, nil, NFS3ERR_NAMETOOLONG
	case p.Name == "" || p.Name == "." || p.Name == ".." || strings.ContainsAny(p.Name, "/\x00"):
		return nil, nil, NFS3ERR_INVAL
	}
	return dir, dir.children[p.Name], NFS3_OK
}

func (fs *fileSystem) create(p Place, kind FileType, owner oncrpc.Cred, attr NewAttr) (*file, Status) {
	dir, old, status := fs.entry(p)
	switch {
	case status != NFS3_OK:
		return nil, status
	case old != nil:
		return old, NFS3ERR_EXIST
	case len(fs.files) >= maxFiles:
		return nil, NFS3ERR_NOSPC
	}
	f := fs.newFile(kind, owner)
	if status := fs.set(f, attr); status != NFS3_OK {
		delete(fs.files, string(f.handle))
		return nil, status
	}
	dir.link(p.Name, f)
	return f, NFS3_OK
}

func (fs *fileSystem) remove(p Place, kind FileType) Status {
	dir, f, status := fs.entry(p)
	switch {
	case status != NFS3_OK:
		return status
	case f == nil:
		return NFS3ERR_NOENT
	case f.Type != kind:
		return f.is(kind)
	case len(f.children) > 0:
		return NFS3ERR_NOTEMPTY
	}
	dir.unlink(p.Name)
	delete(fs.files, string(f.handle))
	fs.used -= f.Size
	return NFS3_OK
}

func (fs *fileSystem) rename(from, to Place) Status {
	fromDir, f, status := fs.entry(from)
	if status != NFS3_OK {
		return status
	}
	toDir, old, status := fs.entry(to)
	switch {
	case status != NFS3_OK:
		return status
	case f == nil:
		return NFS3ERR_NOENT
	case f == old:
		return NFS3_OK
	}
	for dir := toDir; dir != fs.root; dir = dir.parent {
		if dir == f {
			return NFS3ERR_INVAL // a directory cannot move into itself
		}
	}
	if old != nil {
		if status := fs.remove(to, f.Type); status != NFS3_OK {
			return status
		}
	}
	fromDir.unlink(from.Name)
	toDir.link(to.Name, f)
	return NFS3_OK
}

func (f *file) link(name string, child *file) {
	f.children[name] = child
	child.parent = f
	f.touch()
}

func (f *file) unlink(name string) {
	delete(f.children, name)
	f.touch()
}

func (fs *fileSystem) resize(f *file, size uint64) Status {
	switch {
	case f.Type != NF3REG:
		return NFS3ERR_ISDIR
	case size > maxBytes:
		return NFS3ERR_FBIG
	case fs.used-f.Size+size > maxBytes:
		return NFS3ERR_NOSPC
	case size < f.Size:
		f.data = append([]byte(nil), f.data[:size]...) // a copy, so that the rest is freed
	default:
		f.data = append(f.data, make([]byte, size-f.Size)...)
	}
	fs.used = fs.used - f.Size + size
	f.Size = size
	f.Used = size
	f.touch()
	return NFS3_OK
}

func (fs *fileSystem) set(f *file, attr NewAttr) Status {
	if attr.Size != nil {
		if status := fs.resize(f, *attr.Size); status != NFS3_OK {
			return status
		}
	}
	if attr.Mode != nil {
		f.Mode = *attr.Mode & 0o7777
	}
	if attr.UID != nil {
		f.UID = *attr.UID
	}
	if attr.GID != nil {
		f.GID = *attr.GID
	}
	f.Atime = attr.Atime.or(f.Atime)
	f.Mtime = attr.Mtime.or(f.Mtime)
	f.Ctime = now()
	return NFS3_OK
}

// or returns the time that t asks for, or old if it asks for no change.
func (t NewTime) or(old Timestamp) Timestamp {
	switch t.How {
	case SET_TO_CLIENT_TIME:
		return t.Time
	case SET_TO_SERVER_TIME:
		return now()
	}
	return old
}

func (f *file) touch() {
	f.Mtime = now()
	f.Ctime = f.Mtime
}

func now() Timestamp {
	t := time.Now()
	return Timestamp{Seconds: uint32(t.Unix()), Nanoseconds: uint32(t.Nanosecond())}
}
