package gen

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// A block of the page is a file if the line before it names one, and otherwise commands with their output.
var block = regexp.MustCompile("(?s)(?:`([^`\n]+)`:\n\n)?```\\w+\n(.*?)```")

// A reader follows a page of docs/ in a directory of their own.
type reader struct {
	*testing.T
	dir    string
	server string // the address that stands in for the page's
}

func TestLongOwnProgramPage(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	follow(t, "own-program.md").checkRetryRunsOnce()
}

func TestLongPortingPage(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	testenv.File(t, rpcsvc+"spray.x")
	goMod, err := os.ReadFile(filepath.Join(follow(t, "porting.md").dir, "go.mod"))
	if err != nil {
		t.Fatal(err)
	}
	// docs/generator.md promises this number.
	if required := regexp.MustCompile(`(?m)^\s*(require )?\S+ v\d`).FindAll(goMod, -1); len(required) != 5 {
		t.Errorf("the generator needs %d modules, want 5:\n%s", len(required), goMod)
	}
}

func follow(t *testing.T, name string) *reader {
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", name))
	if err != nil {
		t.Fatal(err)
	}
	r := &reader{T: t, dir: t.TempDir(), server: "127.0.0.1:0"}
	for _, match := range block.FindAllStringSubmatch(strings.ReplaceAll(string(page), "\r", ""), -1) {
		if file, text := match[1], match[2]; file != "" {
			writeFile(t, filepath.Join(r.dir, file), text)
			continue
		}
		for _, step := range strings.Split(match[2], "$ ")[1:] {
			line, want, _ := strings.Cut(step, "\n")
			r.step(line, want)
		}
	}
	r.step("go vet ./...", "")
	return r
}

func (r *reader) command(args ...string) *exec.Cmd {
	if args[0] != "go" {
		args[0] = filepath.Join(r.dir, args[0])
	}
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = r.dir
	cmd.Env = append(cmd.Environ(), "GOPROXY=off", "GOSUMDB=off", "GOFLAGS=", "GOWORK=off")
	return cmd
}

func (r *reader) step(line, want string) {
	args := strings.Fields(strings.ReplaceAll(line, "127.0.0.1:7500", r.server))
	if args[len(args)-1] == "&" {
		r.startServer(r.command(args[:len(args)-1]...))
		return
	}
	var stderr bytes.Buffer
	cmd := r.command(args...)
	cmd.Stderr = &stderr
	if got, err := cmd.Output(); err != nil || string(got) != want {
		r.Fatalf("%s: %v\nprinted %q, want %q\n%s", line, err, got, want, &stderr)
	}
	if strings.HasPrefix(line, "go mod init") { // use this checkout, not a release
		if out, err := r.command("go", "mod", "edit", "-replace", "github.com/hapax-rpc/hapax="+testenv.Root(r)).CombinedOutput(); err != nil {
			r.Fatalf("%v\n%s", err, out)
		}
	}
}

func (r *reader) startServer(cmd *exec.Cmd) {
	stdout, _ := cmd.StdoutPipe()
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { cmd.Process.Kill(); cmd.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		r.Fatal(err)
	}
	r.server = strings.TrimSpace(strings.TrimPrefix(line, "listening on "))
}

func (r *reader) checkRetryRunsOnce() {
	conn, err := net.Dial("udp", r.server)
	if err != nil {
		r.Fatal(err)
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(time.Minute))
	for _, call := range []struct{ xid, total uint32 }{{1, 7}, {1, 7}, {2, 14}} {
		add, _ := binary.Append(nil, binary.BigEndian, []uint32{call.xid, 0, 2, 0x20000100, 1, 2, 0, 0, 0, 0 /* no name, and 7: */, 0, 0, 7})
		conn.Write(add)
		reply := make([]byte, 32)
		if _, err := conn.Read(reply); err != nil || binary.BigEndian.Uint32(reply[28:]) != call.total {
			r.Fatalf("XID %d: %x, %v; want the total %d", call.xid, reply, err, call.total)
		}
	}
}
