//go:build linux

package interop

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// The client is rpcgen's, and its retries are libtirpc's own, a second apart.
func TestLongExploreACClient(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	client := buildC(t, "client")
	const appendCall = " prog=536890198 vers=1 proc=3 nth=1"
	for name, c := range map[string]struct {
		flags        []string
		want, absent []string
	}{
		"cache on":  {nil, []string{"drop reply" + appendCall, "new-port call" + appendCall}, []string{"drop reply" + appendCall}},
		"cache off": {[]string{"--drc-entries", "0"}, []string{"drop reply" + appendCall}, []string{"drop reply" + appendCall, "new-port call" + appendCall}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			kv := serve(t, "off", c.flags...)
			script := `"$0" put k "" --server $1; "$2" udp {port} append | grep -x 'get: 0 "x"'`
			output := testenv.Exits(t, 1, command(t, "hapax", "explore", "--to", kv.address, "--json", "--", "sh", "-c", script, testenv.Hapax(t), kv.address, client))
			var report struct{ Failures []struct{ Rules []string } }
			testenv.Check(t, json.Unmarshal([]byte(output[strings.Index(output, "{"):]), &report))
			found := func(rules []string) bool {
				return slices.ContainsFunc(report.Failures, func(f struct{ Rules []string }) bool { return slices.Equal(f.Rules, rules) })
			}
			if !found(c.want) || found(c.absent) {
				t.Errorf("want %q and not %q in:\n%s", c.want, c.absent, output)
			}
		})
	}
}
