package main

import (
	"io"
	"log/slog"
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
