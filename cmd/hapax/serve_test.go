package main

import (
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() {
	// bytes FILE N writes N bytes that count up.
	scriptCommands["bytes"] = func(ts *testscript.TestScript, _ bool, args []string) {
		n, err := strconv.Atoi(args[1])
		ts.Check(err)
		data := make([]byte, n)
		for i := range data {
			data[i] = byte(i)
		}
		ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o666))
	}
	// fetch URL leaves the page in stdout.
	scriptCommands["fetch"] = func(ts *testscript.TestScript, _ bool, args []string) {
		response, err := http.Get(args[0])
		ts.Check(err)
		defer response.Body.Close()
		_, err = io.Copy(ts.Stdout(), response.Body)
		ts.Check(err)
	}
}

func TestExposedServerWarns(t *testing.T) {
	for flags, warns := range map[string]bool{
		"--listen 127.0.0.1:1":                  false,
		"--listen [::1]:1":                      false,
		"--listen 0.0.0.0:1":                    true,
		"--listen 192.0.2.1:1":                  true,
		"--listen 0.0.0.0:1 --allow 10.0.0.0/8": false,
	} {
		var log strings.Builder
		s := &serve{log: slog.New(slog.NewTextHandler(&log, nil))}
		cmd := s.command()
		if err := cmd.ParseFlags(strings.Fields(flags)); err != nil {
			t.Fatal(err)
		}
		if err := s.configure(cmd.Flags()); err != nil {
			t.Fatal(err)
		}
		s.warnIfExposed(netip.MustParseAddrPort(s.listen).Addr())
		if strings.Contains(log.String(), "AUTH_SYS proves nothing") != warns {
			t.Errorf("%s logged %q", flags, log.String())
		}
	}
}

func TestMetricsPortBoundsItsConnections(t *testing.T) {
	var out strings.Builder
	s := &serve{metrics: "127.0.0.1:0", log: slog.New(slog.DiscardHandler), out: &out}
	if err := s.serveMetrics(http.NotFoundHandler()); err != nil {
		t.Fatal(err)
	}
	defer s.cleanUp()
	for n := 1; n <= maxMetricsConns+1; n++ {
		conn, err := net.Dial("tcp", strings.Split(out.String(), "/")[2])
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		io.WriteString(conn, "GET / HTTP/1.1\r\nHost: h\r\n\r\n")
		if _, err := conn.Read(make([]byte, 1)); (err == nil) != (n <= maxMetricsConns) {
			t.Fatalf("connection %d: %v", n, err)
		}
	}
}
