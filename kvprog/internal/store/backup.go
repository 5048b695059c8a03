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
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/hapax-rpc/hapax/kvprog/internal/backup"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/record"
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
	case errors.Is(err, errInUse), readOnly && backup.MayHaveServer(ctx, dir.path):
		return backup.Fetch(ctx, dir.path, w)
	case err == nil:
		defer dir.held.Close()
	case !readOnly:
		return marks, err
	}
	err = dir.read(func(db pebble.Reader, m *machine.Machine, labels map[string]string) error {
		marks = m.Usage().Marks
		own := func(w io.Writer) error { return dir.writeBackup(w, db) }
		if o.Complete == nil {
			return own(w)
		}
		marks, err = o.Complete(labels, marks, own, w)
		return err
	})
	return marks, err
}

// Restore makes a data directory from a backup, and returns the backup's marks.
//
// The store that was copied may have gone on to give out ids and revisions, and
// to take writes in its sessions' slots. So the marks are lifted to the time, in
// nanoseconds, which no counter outruns, and the sessions are dropped.
func Restore(ctx context.Context, path string, o Options, from io.Reader) (marks machine.Marks, err error) {
	dir := newDirectory(path, o)
	_, absent := dir.fs.Stat(dir.path)
	handOver := func() error { return nil }
	if dir.fs == vfs.Default {
		handOver = planHandOver(dir.path)
	}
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
		hasCache := false
		marks, err = backup.Read(cancellable{ctx: ctx, Reader: from}, func(key, value []byte) error {
			if record.IsSession(key) {
				return nil
			}
			hasCache = hasCache || record.IsCache(key)
			return l.set(key, value)
		})
		if err == nil && hasCache {
			err = dir.writeFormat(restoringFile, machine.CACHE_FORMAT)
		}
		if err != nil {
			return err
		}
		lifted, now := marks, uint64(max(time.Now().UnixNano(), 0))
		lifted.Revision = max(marks.Revision, now)
		lifted.ID = max(marks.ID, now)
		lifted.Applied = 0
		return l.setMarks(lifted)
	})
	if err == nil {
		defer dir.held.Close()
		if err := handOver(); err != nil {
			return marks, fmt.Errorf("%s is restored, but still belongs to root (%w): give it to the server's user", dir.path, err)
		}
		return marks, nil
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

// ServeBackups lets [Backup] copy d until it is closed. Each backup calls
// barrier first, to wait for the commands that are final elsewhere.
func (d *Disk) ServeBackups(barrier func(context.Context) error) {
	if d.dir.fs != vfs.Default {
		return
	}
	d.stopBackups = backup.Serve(d.dir.path, d.dir.log, func(ctx context.Context, w io.Writer) error {
		if err := barrier(ctx); err != nil {
			return err
		}
		s, err := d.Snapshot()
		if err != nil {
			return err
		}
		defer s.Release()
		return s.WriteBackup(w)
	})
}

func (d *directory) writeBackup(w io.Writer, db pebble.Reader) error {
	format, err := recordFormat(db)
	if err != nil {
		return d.failToRead(err)
	}
	return backup.Write(w, format, func(write record.Visitor) error { return d.scan(db, nil, record.MarksTag+1, write) })
}

// Install replaces the state by a backup's, just as it is, and drops what was
// not flushed. After a crash or a bad backup, the old state is whole.
func (d *Disk) Install(from io.Reader) error {
	name, err := d.dir.buildGeneration(func(l *loader) error {
		for name, value := range d.labels {
			if err := l.set(record.LabelKey(name), []byte(value)); err != nil {
				return err
			}
		}
		marks, err := backup.Read(from, l.set)
		if err != nil {
			return err
		}
		return l.setMarks(marks)
	})
	if err != nil {
		return err
	}
	old := d.tables.db
	if err := d.switchTo(name); err != nil {
		return err
	}
	d.retiring.Go(func() {
		if old.Close() == nil {
			d.dir.fs.RemoveAll(old.Path) // or else the next start does
		}
	})
	return nil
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
