//go:build linux

package interop

import "testing"

// The retransmission is libtirpc's own, so this is over UDP: on TCP it makes none.
func TestCClientLosesAReplyInTheProxy(t *testing.T) {
	t.Parallel()
	client := buildC(t, "client")
	for name, c := range map[string]struct {
		flags []string
		want  string
	}{
		"cache off": {[]string{"--drc-entries", "0"}, "append: 0 \"x\"\nget: 0 \"xx\"\n"},
		"cache on":  {nil, "append: 0 \"\"\nget: 0 \"x\"\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := ready(start(t, command(t, "hapax", "proxy", "--listen", "127.0.0.1:0",
				"--to", serve(t, "off", c.flags...).address, "--rule", "drop reply proc=3 first=1")))
			if got := run(t, client, "udp", proxy.port, "append"); got != c.want {
				t.Errorf("got:\n%s\nwant:\n%s", got, c.want)
			}
			proxy.await("drop")
		})
	}
}
