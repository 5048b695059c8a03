package main

import (
	"io"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A brokenOutput fails every write, after telling its function.
type brokenOutput func()

func (b brokenOutput) Write([]byte) (int, error) {
	b()
	return 0, io.ErrClosedPipe
}

func TestResultCannotBePrinted(t *testing.T) {
	store, err := kvserver.Open(kvserver.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	listener, packets, err := oncrpc.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer packets.Close()
	var rpc oncrpc.Server
	defer rpc.Close()
	store.Register(&rpc)
	go rpc.Serve(listener)

	for _, c := range []struct {
		line   string
		status int
	}{
		{"put k v", exitUnknown},
		{"append k v --json", exitUnknown},
		{"create k v --json", exitNo},
		{"get k", exitFailed},
	} {
		words := strings.Fields(c.line)
		for _, k := range keyCommands {
			if k.name != words[0] {
				continue
			}
			cmd := k.command()
			cmd.SilenceUsage, cmd.SilenceErrors = true, true
			cmd.SetArgs(append(words[1:], "--server", listener.Addr().String()))
			cmd.SetOut(brokenOutput(func() {
				for _, counter := range store.Counters() {
					if counter.Name == "sessions" && counter.Value != 0 {
						t.Errorf("%s printed with its session open", c.line)
					}
				}
			}))
			err := cmd.ExecuteContext(t.Context())
			if status := report(io.Discard, err); status != c.status {
				t.Errorf("%s: exit status %d (%v), want %d", c.line, status, err, c.status)
			}
		}
	}
}
