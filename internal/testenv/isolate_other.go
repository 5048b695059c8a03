//go:build !linux

package testenv

import "testing"

// Isolate skips the test: only Linux has namespaces.
func Isolate(t *testing.T) bool {
	t.Helper()
	Missing(t, "this test needs Linux's namespaces")
	return false
}
