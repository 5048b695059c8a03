// Package process runs child processes: "hapax serve", and users' commands.
package process

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
)

// maxOutput bounds what is kept of a server's output: the newest.
const maxOutput = 64 << 10

var listening = regexp.MustCompile(`(?m)^listening on (\S+) `)

// A Server is a running "hapax serve".
type Server struct {
	Address string
	Process *os.Process

	output output
	exited chan struct{}
	err    error
}

// Serve runs the hapax at path on a free loopback port and without rpcbind,
// unless flags say otherwise, and returns once it listens.
func Serve(ctx context.Context, path string, flags ...string) (*Server, error) {
	s := &Server{exited: make(chan struct{}), output: output{address: make(chan string, 1)}}
	cmd := exec.Command(path, append([]string{"serve", "--listen", "127.0.0.1:0", "--rpcbind", "off"}, flags...)...)
	cmd.Stdout = &s.output
	cmd.Stderr = &s.output
	cmd.SysProcAttr = attributes()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s.Process = cmd.Process
	go func() {
		s.err = cmd.Wait()
		close(s.exited)
	}()
	select {
	case s.Address = <-s.output.address:
		return s, nil
	case <-s.exited:
		return nil, fmt.Errorf("the server did not start: %s", strings.TrimPrefix(strings.TrimSpace(s.Output()), "hapax: "))
	case <-ctx.Done():
		s.Kill()
		return nil, ctx.Err()
	}
}

// Stop asks the server to end, waits, and returns an error unless it exited with 0.
func (s *Server) Stop() error {
	if s.Process.Signal(os.Interrupt) != nil { // it has ended, or this is Windows
		s.Process.Kill()
	}
	<-s.exited
	return s.err
}

// Kill ends the server as a crash would, and waits until it is gone.
func (s *Server) Kill() {
	s.Process.Kill()
	<-s.exited
}

// Output returns what the server has printed, on both streams.
func (s *Server) Output() string { return s.output.String() }

type output struct {
	address chan string

	mu    sync.Mutex
	text  bytes.Buffer
	found bool
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text.Write(p)
	if !o.found {
		if match := listening.FindSubmatch(o.text.Bytes()); match != nil {
			o.found = true
			o.address <- string(match[1])
		}
	}
	o.text.Next(max(o.text.Len()-maxOutput, 0))
	return len(p), nil
}
