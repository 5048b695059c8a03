//go:build unix

package process

import (
	"cmp"
	"os/exec"
	"syscall"
)

// cancelAsGroup gives cmd a process group, and has its context kill all of it.
func cancelAsGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, new(syscall.SysProcAttr))
	cmd.SysProcAttr.Setpgid = true
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
