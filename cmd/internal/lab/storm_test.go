package lab

import (
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// TestLab runs the storm and its cure. This shows that their check can fail.
func TestAStormIsNotTakenForCalm(t *testing.T) {
	t.Parallel()
	wrong := storm.trials[1]
	wrong.perform = stormUnder(oncrpc.Backoff{Factor: 1}, false)
	result, err := attempt(t.Context(), Config{}, choice{storm.name, wrong})
	if err != nil || result.AsExpected || !strings.Contains(result.Why, "copies for each write") {
		t.Errorf("got %+v, %v", result, err)
	}
}
