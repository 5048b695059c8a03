package backup

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// serve returns a data directory in which source answers.
func serve(t *testing.T, source Source) string {
	dir, err := os.MkdirTemp("", "") // t.TempDir is too long for a socket on macOS
	testenv.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	// A killed server leaves its socket's directory behind.
	testenv.Check(t, os.Mkdir(filepath.Join(dir, socketDir), 0o700))
	t.Cleanup(Serve(dir, slog.New(slog.DiscardHandler), source))
	return dir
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
		dir := serve(t, func(serving context.Context, _ io.Writer) error {
			interrupt()
			<-serving.Done()
			return nil
		})
		if _, err := Fetch(ctx, dir, io.Discard); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}
