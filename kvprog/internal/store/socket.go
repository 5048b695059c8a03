package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// A running server sends a backup to whoever connects to a unix socket in its
// data directory. The socket's own directory admits only the server's user, who
// could read the data anyway. No network client can ask for one.
const (
	socketDir  = "run"
	socketName = "backup"

	maxBackups = 4 // at once; more wait their turn
	// backupStall ends a backup that is not being read: its snapshot keeps
	// overwritten data on the disk.
	backupStall = 10 * time.Minute
)

// ServeBackups lets [Backup] copy d until it is closed. Each backup calls
// barrier first, to wait for the commands that are final elsewhere. If there can
// be no socket, it logs why: the store is of use without one.
func (d *Disk) ServeBackups(barrier func(context.Context) error) {
	if d.dir.fs != vfs.Default {
		return
	}
	listener, err := d.dir.listen()
	if err != nil {
		d.dir.log.Warn("this server will have to be stopped for a backup", "error", err)
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	for range maxBackups {
		workers.Go(func() {
			for ctx.Err() == nil {
				conn, err := listener.Accept()
				if err != nil {
					time.Sleep(10 * time.Millisecond) // out of descriptors, or closing
				} else if err := d.sendBackup(ctx, conn, barrier); err != nil && ctx.Err() == nil {
					d.dir.log.Warn("a backup did not finish", "error", err)
				}
			}
		})
	}
	d.stopBackups = func() {
		cancel()
		listener.Close()
		workers.Wait()
		os.RemoveAll(d.dir.join(socketDir))
	}
}

func (d *directory) listen() (*net.UnixListener, error) {
	private := d.join(socketDir)
	if err := errors.Join(os.RemoveAll(private), os.Mkdir(private, 0o700)); err != nil {
		return nil, err
	}
	address, done, err := socketAddress(private)
	if err != nil {
		return nil, err
	}
	defer done()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(address, socketName)})
	if err == nil {
		listener.SetUnlinkOnClose(false) // the address may mean something else by then
	}
	return listener, err
}

func (d *Disk) sendBackup(ctx context.Context, conn net.Conn, barrier func(context.Context) error) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := barrier(ctx); err != nil {
		return err
	}
	s, err := d.Snapshot()
	if err != nil {
		return err
	}
	defer s.Release()
	return s.WriteBackup(impatientWriter{conn})
}

type impatientWriter struct{ conn net.Conn }

func (w impatientWriter) Write(p []byte) (int, error) {
	w.conn.SetWriteDeadline(time.Now().Add(backupStall))
	return w.conn.Write(p)
}

// fetchBackup copies a running server's backup to w, and checks it on the way.
func (d *directory) fetchBackup(ctx context.Context, w io.Writer) (machine.Marks, error) {
	conn, err := d.dial(ctx)
	if err != nil {
		return machine.Marks{}, fmt.Errorf("the data directory %s is in use, and no server answers there (%w): "+
			"try again, as the server's user", d.path, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	out := &watchedWriter{w: w}
	marks, err := readBackup(io.TeeReader(conn, out), func(_, _ []byte) error { return nil })
	switch {
	case out.err != nil:
		err = out.err
	case err != nil && ctx.Err() != nil:
		err = ctx.Err()
	case err != nil:
		err = errors.New("the server did not finish the backup: see its log, and try again")
	}
	return marks, err
}

// mayHaveServer is false only if the socket is missing or nothing listens on it.
func (d *directory) mayHaveServer(ctx context.Context) bool {
	conn, err := d.dial(ctx)
	if err == nil {
		conn.Close()
	}
	return !errors.Is(err, os.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED)
}

func (d *directory) dial(ctx context.Context) (net.Conn, error) {
	address, done, err := socketAddress(d.join(socketDir))
	if err != nil {
		return nil, err
	}
	defer done()
	return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(address, socketName))
}

// A watchedWriter remembers its error, to tell it from a reader's.
type watchedWriter struct {
	w   io.Writer
	err error
}

func (w *watchedWriter) Write(p []byte) (n int, err error) {
	if w.err == nil {
		n, w.err = w.w.Write(p)
	}
	return n, w.err
}
