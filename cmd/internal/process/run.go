package process

import (
	"context"
	"io"
	"os"
	"os/exec"
	"time"
)

// drainTime is how long a command's output may stay open after it has ended.
const drainTime = 100 * time.Millisecond

// Run runs a command with no input and more variables in its environment, and
// returns the end of what it printed on both streams. If ctx ends first, Run kills
// the command and, on Unix, the processes that it started. What a command leaves
// running when it ends by itself, such as a server, stays.
func Run(ctx context.Context, words []string, environment ...string) (string, error) {
	// With a pipe of its own making, exec would wait for those processes or cut them off.
	reader, writer, err := os.Pipe()
	if err != nil {
		return "", err
	}
	printed := &output{found: true}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		defer reader.Close()
		io.Copy(printed, reader)
	}()

	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Env = append(os.Environ(), environment...)
	cmd.Stdout = writer
	cmd.Stderr = writer
	cmd.SysProcAttr = attributes()
	cancelAsGroup(cmd)
	err = cmd.Run()
	writer.Close()
	select {
	case <-drained:
	case <-time.After(drainTime):
	}
	return printed.String(), err
}
