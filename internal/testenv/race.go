package testenv

import (
	"runtime/debug"
	"slices"
	"testing"
)

// CountsAllocations skips the test under the race detector, which allocates, and
// makes sync.Pool drop things at random.
func CountsAllocations(t testing.TB) {
	t.Helper()
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("allocations cannot be counted under the race detector")
	}
}
