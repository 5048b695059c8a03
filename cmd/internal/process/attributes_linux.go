package process

import "syscall"

// attributes keep a terminal's Ctrl-C from the child, so that the parent can
// finish its calls first, and end the child if the parent is killed.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
