package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/rpcbind"
	"github.com/hapax-rpc/hapax/xdr"
)

// jsonLines describes the JSON that the commands print. A field that is left out
// when it is empty is seen only if a command below gives it a value.
func jsonLines(t *testing.T) []string {
	s := survey{newShell(t), map[string]bool{}}
	s.server()
	s.cluster()
	s.tools()
	s.experiments()
	return slices.Sorted(maps.Keys(s.lines))
}

// A survey runs commands and notes the fields of what they print.
type survey struct {
	shell
	lines map[string]bool
}

// dataFields are only noted as present. They hold users' data, or a repeat of another
// field's names, or a number that may be null.
var dataFields = []string{"arguments", "result", "rates", "statuses", "capacity", "lifetime_s"}

// dataKeyed are objects whose keys depend on what happened.
var dataKeyed = []string{".failures", ".reasons"}

// ask runs a command with --json. The command's name may have several words.
func (s survey) ask(status int, command string, args ...string) {
	s.Helper()
	s.note("hapax "+command, s.run(status, slices.Concat(strings.Fields(command), args, []string{"--json"})...))
}

func (s survey) note(source string, text []byte) {
	s.Helper()
	for decoder := json.NewDecoder(bytes.NewReader(text)); decoder.More(); {
		var value any
		if err := decoder.Decode(&value); err != nil {
			s.Fatalf("%s: %v in %s", source, err, text)
		}
		s.walk(source, "", value)
	}
}

func (s survey) walk(source, path string, value any) {
	var kind string
	switch value := value.(type) {
	case nil:
		return
	case bool:
		kind = "a boolean"
	case float64:
		kind = "a number"
	case string:
		kind = "a string"
	case []any:
		kind = "an array"
		for _, element := range value {
			s.walk(source, path+"[]", element)
		}
	case map[string]any:
		kind = "an object"
		if slices.ContainsFunc(dataKeyed, func(name string) bool { return strings.HasSuffix(path, name) }) {
			break
		}
		for name, field := range value {
			if _, plain := field.(string); !plain && slices.Contains(dataFields, name) {
				s.lines[fmt.Sprintf("%s: json %s.%s is present", source, path, name)] = true
			} else {
				s.walk(source, path+"."+name, field)
			}
		}
	}
	if path != "" {
		s.lines[fmt.Sprintf("%s: json %s is %s", source, path, kind)] = true
	}
}

func (s survey) serve(flags ...string) (address string, kill func()) {
	return s.start(s.hapax, append([]string{"serve", "--listen", "127.0.0.1:0", "--rpcbind", "off"}, flags...)...)
}

func (s survey) server() {
	address, _ := s.serve("--data", "data")
	for _, line := range []string{
		"create k v", "swap k 1 w", "put k v", "append k w", "get k", "list", "delete k", "id",
		"stats --watch --count 2 --interval 1ms",
		"bench --calls 20 --connections 1 --keys 1",
	} {
		words := strings.Fields(line)
		s.ask(0, words[0], append(words[1:], "--server", address, "--timeout", "1m")...)
	}
	s.ask(0, "backup", "--data", "data", "copy")
	s.ask(0, "restore", "--data", "restored", "copy")
	s.ask(0, "info", s.portmapper(address, testenv.LastingAddress(s)), "--timeout", "1m")

	s.run(0, "bench", "--server", address, "--timeout", "1m", "--history", "history", "--connections", "1",
		"--calls", "200", "--keys", "2", "--mix", "get,put,append,delete,create,swap,list,id")
	history, err := os.ReadFile(filepath.Join(s.dir, "history"))
	if err != nil {
		s.Fatal(err)
	}
	s.note("hapax bench --history", history)
}

// portmapper starts one that can only list the KV program at these addresses.
func (s survey) portmapper(addresses ...string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.Fatal(err)
	}
	dump := oncrpc.HandlerFunc(func(_ context.Context, call *oncrpc.Call) error {
		for _, address := range addresses {
			call.Reply.Bool(true)
			call.Reply.Uint32(kvprog.KV_PROG)
			call.Reply.Uint32(kvprog.KV_V1)
			for _, text := range []string{"tcp", rpcbind.UniversalAddress(netip.MustParseAddrPort(address)), "superuser"} {
				call.Reply.String(text, xdr.Unbounded)
			}
		}
		call.Reply.Bool(false)
		return nil
	})
	server := new(oncrpc.Server)
	server.Handle(100000, 3, dump)
	server.Handle(100000, 4, dump)
	go server.Serve(listener)
	s.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}

func (s survey) cluster() {
	killed := os.DirFS(filepath.Join(testenv.Root(s), "testdata", "format1", "cluster", "a"))
	testenv.Check(s, os.CopyFS(filepath.Join(s.dir, "killed"), killed))
	s.ask(0, "backup", "--data", "killed", "copy-of-killed")

	a := "a=" + testenv.LastingAddress(s)
	address, _ := s.serve("--data", "a", "--node", "a", "--cluster", a)
	s.run(0, "put", "k", "v", "--server", address, "--timeout", "1m")
	s.ask(0, "stats", "--server", address)
	join := func(name string) (kill func()) {
		node := name + "=" + testenv.LastingAddress(s)
		_, kill = s.serve("--data", name, "--node", name, "--cluster", a+","+node)
		s.ask(0, "cluster add", node, "--cluster", a)
		return kill
	}
	join("b")
	kill := join("c")
	kill()
	// Its status tells whether there is a leader just now, which a busy machine can change.
	out, _ := s.command(s.hapax, "cluster", "status", "--cluster", a, "--json").Output()
	s.note("hapax cluster status", out)
	s.ask(0, "cluster remove", "c", "--cluster", a, "--timeout", "1m")
}

func (s survey) tools() {
	spec := filepath.Join(testenv.Root(s), "kvprog", "kv.x")
	s.ask(0, "call", "--spec", spec)
	s.ask(0, "lab", "new-port", "--scheme", "drc", "--out", "lab")
	s.ask(0, "lab", "xid-collision", "--scheme", "drc")
	s.ask(0, "lab", "new-xid", "--scheme", "drc", "--out", "lab")
	s.ask(0, "trace", "--spec", spec, "lab/new-xid-drc.pcapng")
	s.note("hapax trace --messages", s.run(0, "trace", "--messages", "--json", "--spec", spec, "lab/new-xid-drc.pcapng"))
	s.ask(1, "check", "lab/new-port-drc.jsonl")
	s.ask(0, "trace", "--spec", spec, "lab/new-port-drc.pcapng")
	s.ask(0, "trace", "--spec", spec, filepath.Join(testenv.Root(s), "testdata", "captures", "second-execution.pcapng"))

	// The first has an NFSv4.1 call that was retransmitted and then reissued, and failed.
	captures := []string{
		filepath.Join(testenv.Root(s), "internal", "api", "testdata", "reissue.pcapng"),
		filepath.Join(testenv.Root(s), "cmd", "internal", "trace", "testdata", "kerberos.pcapng"),
	}
	s.ask(0, "trace", captures...)
	s.note("hapax trace --messages", s.run(0, append([]string{"trace", "--messages", "--json"}, captures...)...))
}

func (s survey) experiments() {
	address, _ := s.serve()
	s.ask(0, "audit", "--server", address, "--max-calls", "10", "--max-wait", "10ms", "--timeout", "1m", "kv")
	s.ask(0, "sweep", "--vary", "loss=0", "--scheme", "drc", "--calls", "10")

	// The command forbids a second send, so a reset of its call breaks it.
	spec := filepath.Join(testenv.Root(s), "kvprog", "kv.x")
	s.note("hapax explore", s.run(1, "explore", "--json", "--to", address, "--",
		s.hapax, "call", "--spec", spec, "--resend", "never", "--timeout", "500ms", "KV_NULL"))
}
