//go:build unix

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/trace"
	"github.com/hapax-rpc/hapax/cmd/internal/tshark"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/xdr"
)

// A capturing is a hapax process that writes a capture to its standard output.
type capturing struct {
	cmd     *exec.Cmd
	log     *bufio.Reader
	address string
}

func startCapturing(t *testing.T, out *os.File, args ...string) *capturing {
	c := &capturing{cmd: exec.Command("hapax", append(args, "--listen", "127.0.0.1:0", "--capture", "-")...)}
	c.cmd.Stdout = out
	stderr, _ := c.cmd.StderrPipe()
	if err := c.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	out.Close()
	t.Cleanup(func() { c.cmd.Process.Kill(); c.cmd.Wait() })
	c.log = bufio.NewReader(stderr)
	c.address = c.await(t, `listening on (\S+) `)[1]
	return c
}

func (c *capturing) await(t *testing.T, pattern string) []string {
	t.Helper()
	defer time.AfterFunc(time.Minute, func() { c.cmd.Process.Kill() }).Stop()
	for {
		line, err := c.log.ReadString('\n')
		if match := regexp.MustCompile(pattern).FindStringSubmatch(line); match != nil {
			return match
		} else if err != nil {
			t.Fatalf("the process ended without printing %q", pattern)
		}
	}
}

// end stops the process, and returns the rest of its log.
func (c *capturing) end(t *testing.T) string {
	c.cmd.Process.Signal(os.Interrupt)
	log, _ := io.ReadAll(c.log)
	if err := c.cmd.Wait(); err != nil {
		t.Fatalf("%v:\n%s", err, log)
	}
	return string(log)
}

// toFile starts a capturing process, and returns how to read what it writes.
func toFile(t *testing.T, args ...string) (*capturing, tshark.Reader) {
	out, err := os.Create(filepath.Join(t.TempDir(), "run.pcapng"))
	if err != nil {
		t.Fatal(err)
	}
	c := startCapturing(t, out, args...)
	_, port, _ := net.SplitHostPort(c.address)
	return c, tshark.Reader{Capture: out.Name(), Port: port, Scripts: []string{kvDissector(t)}}
}

func kvDissector(t *testing.T) string { return filepath.Join(testenv.Root(t), "wireshark", "kv.lua") }

// callCopies sends copies of a call on conn, and waits for one reply.
func callCopies(t *testing.T, conn net.Conn, copies int, call wire.Call, args xdr.Marshaler) {
	t.Helper()
	call.Program = kvprog.KV_PROG
	call.Args, _ = xdr.Append(nil, args)
	message, _ := xdr.Append(nil, &call)
	if _, stream := conn.(*net.TCPConn); stream {
		message = wire.AppendRecord(nil, message)
	}
	conn.SetDeadline(time.Now().Add(time.Minute))
	for range copies {
		conn.Write(message)
	}
	if _, err := conn.Read(make([]byte, 1024)); err != nil {
		t.Fatal(err)
	}
}

func dialRaw(t *testing.T, network, address string) net.Conn {
	conn, err := net.Dial(network, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// expectFields checks, in one pass and in two, what filter finds.
func expectFields(t *testing.T, r tshark.Reader, filter, fields string, want ...string) {
	t.Helper()
	for _, r.TwoPass = range []bool{false, true} {
		if got := r.Fields(t, filter, strings.Fields(fields)...); !slices.Equal(got, want) {
			t.Errorf("%s, two passes %v:\n%s\nwant:\n%s", filter, r.TwoPass, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}

func traceOf(t *testing.T, path string) (report trace.Report) {
	out, err := exec.Command("hapax", "trace", "--json", path).Output()
	if err != nil || json.Unmarshal(out, &report) != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return report
}

var appendCall = wire.Call{XID: 1, Version: kvprog.KV_V1, Procedure: kvprog.KV_APPEND}

func TestServeCaptureInTshark(t *testing.T) {
	for _, network := range []string{"udp", "tcp"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			server, r := toFile(t, "serve", "--rpcbind", "off")
			conn, pair, key := dialRaw(t, network, server.address), &kvprog.KVPair{Key: "log", Value: []byte("x")}, kvprog.KVKey("log")
			callCopies(t, conn, 1, appendCall, pair)
			callCopies(t, conn, 1, appendCall, pair)
			callCopies(t, conn, 1, wire.Call{XID: 2, Version: kvprog.KV_V1, Procedure: kvprog.KV_GET}, &key)
			callCopies(t, conn, 1, wire.Call{XID: 3, Version: kvprog.KV_V1, Procedure: 99}, &key)
			callCopies(t, conn, 1, wire.Call{XID: 4, Version: kvprog.KV_V3, Procedure: kvprog.KV_SESSION_WRITE},
				&kvprog.KVSlotWriteArgs{Seq: 7, Write: kvprog.KVWrite{Op: kvprog.KV_OP_APPEND, Append: *pair}})
			put := exec.Command("hapax", "put", "--server", server.address, "--scheme", "drc", "--retransmit", "1m", "--timeout", "1m", "large", "-")
			put.Stdin = bytes.NewReader(append(make([]byte, kvprog.KV_MAX_VALUE-3), "end"...))
			if out, err := put.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			server.end(t)

			expectFields(t, r, tshark.Trouble, "frame.number _ws.expert.message")
			expectFields(t, r, `rpc.xid <= 4`, "frame.comment kv.procedure kv.key kv.status kv.slot_write_args.seq",
				"executed|KV_APPEND|log||", "|KV_APPEND||0|",
				"replayed|KV_APPEND|log||", "|KV_APPEND||0|",
				"executed|KV_GET|log||", "|KV_GET||0|",
				"refused PROC_UNAVAIL||||", "||||",
				"refused KV_BADSESSION|KV_SESSION_WRITE|log||7", "|KV_SESSION_WRITE||15|")
			expectFields(t, r, `kv.entry.value == "x" || kv.status == "KV_BADSESSION" || (kv.value contains "end" && len(kv.value) == 1048576)`, "frame.comment kv.summary",
				`|KV_GET Reply KV_OK revision=1 value="x"`, "|KV_SESSION_WRITE Reply KV_BADSESSION",
				`executed|KV_PUT Call key="large" value=0000000000000000...`)
			if report := traceOf(t, r.Capture); report.Calls != 6 || report.Replies != 6 || report.Retransmissions != 1 || report.Differing != 0 {
				t.Errorf("trace reports %+v", report)
			}
		})
	}
}

func TestProxyCaptureInTshark(t *testing.T) {
	for _, network := range []string{"udp", "tcp"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			server, _ := toFile(t, "serve", "--rpcbind", "off", "--drc-entries", "0")
			proxy, r := toFile(t, "proxy", "--to", server.address, "--rule", "drop reply first=1")
			callCopies(t, dialRaw(t, network, proxy.address), 2, appendCall, &kvprog.KVPair{Key: "log", Value: []byte("x")})
			proxy.end(t)

			expectFields(t, r, tshark.Trouble, "frame.number _ws.expert.message")
			expectFields(t, r, `kv.key == "log"`, "frame.comment", "forwarded", "forwarded")
			expectFields(t, r, `kv.status == "KV_OK"`, "frame.comment kv.entry.revision", "dropped|1", "forwarded|2")
			if report := traceOf(t, r.Capture); report.Retransmissions != 1 || report.Differing != 1 {
				t.Errorf("trace reports %+v", report)
			}
		})
	}
}

func TestServerOutlivesTheReaderOfItsCapture(t *testing.T) {
	t.Parallel()
	reader, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	server := startCapturing(t, pipe, "serve", "--rpcbind", "off")
	reader.Read(make([]byte, 1024)) // the header comes before any call does
	reader.Close()
	conn, pair := dialRaw(t, "udp", server.address), &kvprog.KVPair{Key: "log"}
	callCopies(t, conn, 1, appendCall, pair)
	server.await(t, "the capture has stopped")
	callCopies(t, conn, 1, appendCall, pair)
	if log := server.end(t); !strings.Contains(log, "messages_left_out=4") {
		t.Errorf("the log ends:\n%s", log)
	}
}
