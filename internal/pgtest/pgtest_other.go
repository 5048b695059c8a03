//go:build !linux

package pgtest

import (
	"syscall"
	"testing"
)

func attributes(testing.TB, string) *syscall.SysProcAttr { return nil }
