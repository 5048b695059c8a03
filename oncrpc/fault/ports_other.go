//go:build !unix

package fault

import "syscall"

// reuseAddress does nothing: on Windows, SO_REUSEADDR takes ports that are in use.
func reuseAddress(_, _ string, _ syscall.RawConn) error { return nil }
