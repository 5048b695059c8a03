package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// Backup writes to w a backup of the store in a data directory, and returns its
// marks. If a server has the directory, the backup comes from that server.
func Backup(ctx context.Context, path string, o Options, w io.Writer) (marks machine.Marks, err error) {
	w = cancellable{ctx: ctx, Writer: w}
	dir := newDirectory(path, o)
	_, err = dir.claim(func(found condition) error {
		if found != occupied {
			return fmt.Errorf("there is no store in %s: name the directory that the server was given as --data", dir.path)
		}
		return nil
	})
	// A read-only mount cannot be locked, and may be a view of a directory in use.
	readOnly := errors.Is(err, syscall.EROFS)
	switch {
	case errors.Is(err, errInUse), readOnly && dir.mayHaveServer(ctx):
		return dir.fetchBackup(ctx, w)
	case err == nil:
		defer dir.held.Close()
	case !readOnly:
		return marks, err
	}
	err = dir.read(func(db pebble.Reader, m *machine.Machine, _ map[string]string) error {
		marks = m.Usage().Marks
		return dir.writeBackup(w, db)
	})
	return marks, err
}

// Restore makes a data directory from a backup, and returns the backup's marks.
//
// The store that was copied may have gone on to give out ids and revisions, and
// to take writes in its sessions' slots. So the marks are lifted to the time, in
// nanoseconds, which no counter outruns, and the sessions are dropped.
func Restore(ctx context.Context, path string, o Options, backup io.Reader) (marks machine.Marks, err error) {
	dir := newDirectory(path, o)
	_, absent := dir.fs.Stat(dir.path)
	_, err = dir.claim(func(found condition) error {
		if found == occupied {
			return fmt.Errorf("%s already holds a store: restore into a new or empty directory", dir.path)
		}
		return nil
	})
	if err != nil {
		return marks, err
	}

	err = dir.initialize(restoringFile, func(l *loader) (err error) {
		marks, err = readBackup(cancellable{ctx: ctx, Reader: backup}, func(key, value []byte) error {
			if isSessionRecord(key) {
				return nil
			}
			return l.set(key, value)
		})
		if err != nil {
			return err
		}
		lifted, now := marks, uint64(max(time.Now().UnixNano(), 0))
		lifted.Revision, lifted.ID, lifted.Applied = max(marks.Revision, now), max(marks.ID, now), 0
		return l.setMarks(lifted)
	})
	if err == nil {
		return marks, dir.held.Close()
	}

	if found, _ := dir.inspect(); found == halfRestored {
		dir.sweep("")
	}
	dir.held.Close()
	dir.fs.Remove(dir.join(lockFile))
	if errors.Is(absent, fs.ErrNotExist) {
		dir.fs.Remove(dir.path)
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return marks, err
}

// cancellable is a reader or a writer that fails once its context has ended.
type cancellable struct {
	ctx context.Context
	io.Reader
	io.Writer
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

func (c cancellable) Write(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Writer.Write(p)
}
