package backup

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "") // t.TempDir is too long for a socket on macOS
	testenv.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// serve returns a data directory in which source answers.
func serve(t *testing.T, source Source) string {
	dir := shortDir(t)
	// A killed server leaves its socket's directory behind.
	testenv.Check(t, os.Mkdir(filepath.Join(dir, socketDir), 0o700))
	t.Cleanup(Serve(dir, slog.New(slog.DiscardHandler), source))
	return dir
}

// An interruptingWriter interrupts a backup once that has begun to arrive.
type interruptingWriter func()

func (interrupt interruptingWriter) Write(p []byte) (int, error) {
	interrupt()
	return len(p), nil
}

func TestFetchNamesWhatFailed(t *testing.T) {
	t.Run("the copy's disk", func(t *testing.T) {
		dir := serve(t, func(_ context.Context, w io.Writer) error { return writePairs(w, anEntry, itsMarks) })
		errFull := errors.New("the disk is full")
		reader, writer := io.Pipe()
		reader.CloseWithError(errFull)
		if _, err := Fetch(t.Context(), dir, writer); err != errFull {
			t.Errorf("got %v", err)
		}
	})
	t.Run("the server", func(t *testing.T) {
		dir := serve(t, func(context.Context, io.Writer) error { return errors.New("no quorum") })
		if _, err := Fetch(t.Context(), dir, io.Discard); err == nil || !strings.Contains(err.Error(), "see its log") {
			t.Errorf("got %v", err)
		}
	})
	t.Run("the user's patience", func(t *testing.T) {
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		dir := serve(t, func(serving context.Context, w io.Writer) error {
			io.WriteString(w, "hapax")
			<-serving.Done()
			return nil
		})
		if _, err := Fetch(ctx, dir, interruptingWriter(interrupt)); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAKilledServersSocketIsNoServer(t *testing.T) {
	dir := shortDir(t)
	listener, err := listen(filepath.Join(dir, socketDir))
	testenv.Check(t, err)
	if !MayHaveServer(t.Context(), dir) {
		t.Error("the server was missed")
	}
	listener.Close()
	if MayHaveServer(t.Context(), dir) {
		t.Error("the socket was taken for a server")
	}
}

func TestStopRemovesItsSocketAndNothingElse(t *testing.T) {
	dir := shortDir(t)
	bystander := filepath.Join(dir, socketName)
	testenv.Check(t, os.WriteFile(bystander, nil, 0o600))
	stop := Serve(dir, slog.New(slog.DiscardHandler), nil)
	// On Linux the socket's address names a descriptor, which one of these now has.
	for range 10 {
		f, err := os.Open(dir)
		testenv.Check(t, err)
		defer f.Close()
	}
	stop()
	if left, err := os.ReadDir(dir); len(left) != 1 || left[0].Name() != socketName {
		t.Errorf("the directory holds %v, %v", left, err)
	}
}

func TestABackupThatNobodyReadsIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		err := send(t.Context(), near, func(_ context.Context, w io.Writer) error { return writePairs(w, anEntry, itsMarks) })
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
