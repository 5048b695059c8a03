package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hapax-rpc/hapax/internal/sockerr"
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

// A Source writes one backup to w.
type Source func(ctx context.Context, w io.Writer) error

// Serve answers [Fetch] on the data directory dir until stop is called. If there can
// be no socket, it logs why: the store is of use without one.
func Serve(dir string, log *slog.Logger, source Source) (stop func()) {
	private := filepath.Join(dir, socketDir)
	listener, err := listen(private)
	if err != nil {
		log.Warn("this server will have to be stopped for a backup", "error", err)
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	for range maxBackups {
		workers.Go(func() {
			for ctx.Err() == nil {
				conn, err := listener.Accept()
				if err != nil {
					time.Sleep(10 * time.Millisecond) // out of descriptors, or closing
					continue
				}
				if err := send(ctx, conn, source); err != nil && ctx.Err() == nil {
					log.Warn("a backup did not finish", "error", err)
				}
			}
		})
	}
	return func() {
		cancel()
		listener.Close()
		workers.Wait()
		os.RemoveAll(private)
	}
}

func listen(private string) (*net.UnixListener, error) {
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

func send(ctx context.Context, conn net.Conn, source Source) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return source(ctx, impatientWriter{conn})
}

type impatientWriter struct{ conn net.Conn }

func (w impatientWriter) Write(p []byte) (int, error) {
	w.conn.SetWriteDeadline(time.Now().Add(backupStall))
	return w.conn.Write(p)
}

// Fetch copies to w a backup from the server that has the data directory dir, and
// checks it on the way.
func Fetch(ctx context.Context, dir string, w io.Writer) (machine.Marks, error) {
	conn, err := dial(ctx, dir)
	if err != nil {
		return machine.Marks{}, fmt.Errorf("the data directory %s is in use, and no server answers there (%w): "+
			"try again, as the server's user", dir, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	out := &watchedWriter{w: w}
	marks, err := Read(io.TeeReader(conn, out), func(_, _ []byte) error { return nil })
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

// MayHaveServer is false only if the socket is missing or nothing listens on it.
func MayHaveServer(ctx context.Context, dir string) bool {
	conn, err := dial(ctx, dir)
	if err == nil {
		conn.Close()
	}
	return !errors.Is(err, os.ErrNotExist) && !errors.Is(err, sockerr.ECONNREFUSED)
}

func dial(ctx context.Context, dir string) (net.Conn, error) {
	address, done, err := socketAddress(filepath.Join(dir, socketDir))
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
