// Package tshark lets tests read a capture with the real tshark.
package tshark

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// Trouble is a filter for frames that are malformed or draw a warning or an error.
const Trouble = `_ws.malformed || _ws.expert.severity >= "Warning"`

// A Reader says how to read a capture.
type Reader struct {
	Capture string
	Scripts []string // Lua dissectors
	Port    string   // if set, is RPC even if it or its peer is another protocol's
	TwoPass bool
}

// Fields returns a line for each frame that filter matches, with "|" between
// its fields. It fails the test if tshark complains.
func (r Reader) Fields(t testing.TB, filter string, fields ...string) []string {
	t.Helper()
	args := []string{"-Y", filter, "-T", "fields", "-E", "separator=|"}
	for _, field := range fields {
		args = append(args, "-e", field)
	}
	return r.lines(t, args...)
}

// Info returns the Info column of each frame that filter matches. From Wireshark
// 4.4, the field _ws.col.Info lacks what a postdissector wrote there.
func (r Reader) Info(t testing.TB, filter string) []string {
	t.Helper()
	return r.lines(t, "-Y", filter, "-o", `gui.column.format:"Info","%i"`)
}

func (r Reader) lines(t testing.TB, args ...string) []string {
	t.Helper()
	args = append(args, "-n", "-r", r.Capture)
	for _, protocol := range []string{"ip", "udp", "tcp"} {
		args = append(args, "-o", protocol+".check_checksum:TRUE")
	}
	for _, script := range r.Scripts {
		args = append(args, "-X", "lua_script:"+script)
	}
	if r.Port != "" {
		args = append(args, "-d", "udp.port=="+r.Port+",rpc", "-d", "tcp.port=="+r.Port+",rpc")
	}
	if r.TwoPass {
		args = append(args, "-2")
	}
	return Run(t, args...)
}

// Run returns the lines that tshark prints. It fails the test if tshark complains.
func Run(t testing.TB, args ...string) []string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.Command(testenv.Tool(t, "tshark"), args...)
	cmd.Env = append(os.Environ(), "HOME="+t.TempDir(), "XDG_CONFIG_HOME=") // no personal plugins or preferences
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil || strings.Contains(complaints.String(), "tshark:") {
		t.Fatalf("tshark %q: %v\n%s", args, err, &complaints)
	}
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' || r == '\r' })
}
