//go:build unix

package main

import (
	"math"
	"syscall"
)

// descriptorLimit is how many files and sockets this process may have open.
func descriptorLimit() int {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, math.MaxInt32))
}
