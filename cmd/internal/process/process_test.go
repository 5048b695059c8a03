//go:build linux

package process

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// TestMain lets the tests run their own binary as a parent, and as its child.
func TestMain(m *testing.M) {
	role := os.Getenv("PROCESS_TEST_ROLE")
	os.Setenv("PROCESS_TEST_ROLE", "child")
	switch role {
	case "Serve":
		Serve(context.Background(), os.Args[0])
	case "Run":
		Run(context.Background(), os.Args[:1])
	case "child": // it never listens
		pipe, _ := os.OpenFile(os.Getenv("PROCESS_TEST_PIPE"), os.O_WRONLY, 0)
		time.Sleep(time.Minute)
		pipe.WriteString("survived")
	default:
		m.Run()
	}
}

// wantChildKilled calls start, waits until the child runs, and calls end.
func wantChildKilled(t *testing.T, start, end func()) {
	path := filepath.Join(t.TempDir(), "pipe")
	testenv.Check(t, syscall.Mkfifo(path, 0o600))
	t.Setenv("PROCESS_TEST_PIPE", path)
	start()
	pipe, err := os.Open(path) // waits for the child
	testenv.Check(t, err)
	defer pipe.Close()
	end()
	if said, _ := io.ReadAll(pipe); len(said) > 0 {
		t.Errorf("the child %s", said)
	}
}

func TestAServerThatIsNoLongerAwaitedIsKilled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	wantChildKilled(t, func() { go Serve(ctx, os.Args[0]) }, cancel)
}

func TestAChildDoesNotOutliveAParentThatIsKilled(t *testing.T) {
	for _, role := range []string{"Serve", "Run"} {
		t.Run(role, func(t *testing.T) {
			t.Setenv("PROCESS_TEST_ROLE", role)
			parent := exec.Command(os.Args[0])
			wantChildKilled(t, func() { testenv.Check(t, parent.Start()) }, func() { parent.Process.Kill() })
			parent.Wait()
		})
	}
}
