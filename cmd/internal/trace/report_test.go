package trace

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/browsertest"
	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

func shortReport(r *Report) string {
	var text strings.Builder
	r.WriteText(&text, false)
	return text.String()
}

func TestSoundSlowAndLossyClients(t *testing.T) {
	r := read(t, testdata(t, "three-clients.pcap"), Options{})
	text := shortReport(r)
	for _, want := range []string{"Slowest client: 10.9.2.2,", "Most retries: 10.9.3.2,", `MKDIR "c3-3"  server slow  NFS3_OK, then NFS3ERR_EXIST`, "5 NFS3ERR_EXIST"} {
		if !strings.HasPrefix(text, "HARMFUL: 5 calls") || !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	if slow := r.Clients[1]; slow.Host != "10.9.2.2" || slow.Calls != 24 || micros(slow.Latency.P50) != "42ms" {
		t.Errorf("the slow client is %+v, %+v", slow, slow.Latency)
	}
	if s := r.Slowest; len(s) != maxSlowest || s[0].Call.Frame != 164 || s[0].Copies != 3 || s[1].Names[0] != "c3-9" {
		t.Errorf("the slowest calls are %+v", s)
	}
}

func TestShortReportFitsAScreen(t *testing.T) {
	var s scene
	for i := range uint32(100) {
		call := nfs3(i, i%22)
		s.talkBetween(hostNumber(int(i)), server, call, resultOf(i, nfsOK), call, resultOf(i, nfsExist))
	}
	if text := shortReport(read(t, s.pcap(), Options{})); strings.Count(text, "\n") > 31 {
		t.Errorf("too long:\n%s", text)
	}
}

func TestFilters(t *testing.T) {
	addresses := func(text string) []Address {
		a, err := ParseAddress(text)
		testenv.Check(t, err)
		return []Address{a}
	}
	moment := func(text string) *Moment {
		m, err := ParseMoment(text)
		testenv.Check(t, err)
		return m
	}
	var s scene
	s.talk(nfs3(1, nfsMkdir), resultOf(1, nfsOK))
	s.talkBetween(hostB, server, remove4(2, 0, 1, 0), removed4(2, 0, 0))
	s.talkBetween(hostA6, server6, callOf(3, ""), replyOf(3, ""))
	s.talk(nfs3(1, nfsMkdir), resultOf(1, nfsExist))
	mkdir, one, two := counts{calls: 2, replies: 2, retransmissions: 1, differing: 1}, counts{calls: 1, replies: 1}, counts{calls: 2, replies: 2}
	for name, c := range map[string]struct {
		filter Filter
		want   counts
	}{
		"host":      {Filter{Clients: addresses("192.0.2.1")}, mkdir},
		"port":      {Filter{Clients: addresses("192.0.2.1:801")}, counts{}},
		"network":   {Filter{Servers: addresses("2001:db8::/32")}, one},
		"both":      {Filter{Servers: addresses(":2049"), Programs: []string{"0x20001234"}}, one},
		"name":      {Filter{Programs: []string{"NFS"}, Procedures: []string{"mkdir"}}, mkdir},
		"operation": {Filter{Procedures: []string{"REMOVE", "3"}}, two},
		"since":     {Filter{Since: moment("2ms")}, two},
		"until":     {Filter{Until: moment("0.001")}, mkdir},
		"clock":     {Filter{Since: moment("2001-09-09T01:46:40.003Z")}, one},
	} {
		t.Run(name, func(t *testing.T) {
			list, r := lines(t, Options{Filter: c.filter}, File{Reader: bytes.NewReader(s.pcap())})
			expect(t, r, c.want, "")
			if len(list) != r.Calls+r.Replies {
				t.Errorf("%d lines", len(list))
			}
		})
	}
}

func TestFilterChangesNoCause(t *testing.T) {
	lossy, err := ParseAddress("10.9.3.2")
	testenv.Check(t, err)
	file := testdata(t, "three-clients.pcap")
	got, want := read(t, file, Options{Filter: Filter{Clients: []Address{lossy}}}), read(t, file, Options{})
	if !maps.Equal(got.Causes, want.Causes) {
		t.Errorf("causes %v, and without the filter %v", got.Causes, want.Causes)
	}
}

func TestHiddenCallIsInNoPossibleRetry(t *testing.T) {
	var s scene
	s.exchange(hostA, 1, "", "")
	s.exchange(hostAPort2, 1, "", "")
	second, err := ParseAddress(hostAPort2.String())
	testenv.Check(t, err)
	expect(t, read(t, s.pcap(), Options{Filter: Filter{Clients: []Address{second}}}), counts{calls: 1, replies: 1}, "")
}

func TestMisfits(t *testing.T) {
	spec, err := idl.Parse("t.x", []byte(`union mode switch (int kind) { case 1: int level; };
		program P { version V { bool SET(int, mode) = 3; } = 1; } = 0x20001234;`), idl.Options{})
	testenv.Check(t, err)
	for want, messages := range map[string][][]byte{
		"arguments of P v1 SET in frame 1 do not fit the spec at byte 4: invalid value: union mode has no arm for 9": {callOf(1, string(words(0, 9, 0, 0)))},
		"at byte 8: the message ends too soon": {callOf(1, string(words(0, 1)))},
		"at byte 12: 4 bytes left over":        {callOf(1, string(words(0, 1, 2, 3)))},
		"results of P v1 SET in frame 2":       {callOf(1, string(words(0, 1, 2))), resultOf(1)},
	} {
		var s scene
		s.talk(messages...)
		list, r := lines(t, Options{Spec: spec}, File{Reader: bytes.NewReader(s.pcap())})
		if line := list[len(list)-1].String(); len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], want) || !strings.Contains(line, "do not fit") {
			t.Errorf("warnings %q and the line %q; want %q", r.Warnings, line, want)
		}
	}

	cut := scene{snap: 28 + 44}
	cut.talk(callOf(1, string(words(0, 1, 2))))
	if r := read(t, cut.pcap(), Options{Spec: spec}); len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], "snap length") {
		t.Errorf("of arguments that are only cut short, the warnings are %q", r.Warnings)
	}
}

func TestSpecOverridesAWellKnownNumber(t *testing.T) {
	var s scene
	s.talk(nfs3(1, nfsGetattr), resultOf(1, 1), nfs3(1, nfsGetattr), resultOf(1, 2))
	for procedure, want := range map[string]Verdict{"DEBIT": Unjudged, "NFSPROC3_GETATTR": Reread} {
		text := "program P { version V { int " + procedure + "(int, int, int, int) = 1; } = 3; } = 100003;"
		spec, err := idl.Parse("t.x", []byte(text), idl.Options{})
		testenv.Check(t, err)
		r := read(t, s.pcap(), Options{Spec: spec})
		if failed := len(r.Procedures[0].Failures) > 0; r.Retried[0].Verdict != want || failed != (want == Reread) {
			t.Errorf("%s is %s, with the failures %v", procedure, r.Retried[0].Verdict, r.Procedures[0].Failures)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	for name, want := range map[string]string{
		"a  é":      `"a  é"`,
		"\x1b[2J":   `{"hex":"1b5b324a"}`,
		"\u009b2J":  `{"hex":"c29b324a"}`,
		"caf\xe9":   `{"hex":"636166e9"}`,
		"\u202egnp": `"\u202egnp"`,
	} {
		var s scene
		call := slices.Concat(callTo(1, 100003, 3, nfsMkdir, 0, uint32(len(name))), []byte(name), make([]byte, -len(name)&3))
		s.talk(call, resultOf(1, nfsOK), call, resultOf(1, nfsExist))
		list, r := lines(t, Options{}, File{Reader: bytes.NewReader(s.pcap())})
		object, err := json.Marshal(r)
		testenv.Check(t, err)
		var all strings.Builder
		r.WriteText(&all, true)
		text := all.String() + shortReport(r) + list[0].String() + string(object)
		if !strings.Contains(text, `"names":[`+want+"]") || terminal.SafeLines(text) != text {
			t.Errorf("want %s, and nothing that steers a terminal, in %q", want, text)
		}
	}
}

func TestPageInABrowser(t *testing.T) {
	var s scene
	const markup = "<b id=x>a  b</b>\x1b[2J"
	call := append(callTo(1, 100003, 3, nfsMkdir, 0, uint32(len(markup))), markup...)
	s.talkBetween(hostA6, server6, call, resultOf(1, nfsOK), call, resultOf(1, nfsExist))
	b := browsertest.Start(t)
	for name, file := range map[string][]byte{"clients": testdata(t, "three-clients.pcap"), "markup": s.pcap()} {
		t.Run(name, func(t *testing.T) {
			r := read(t, file, Options{})
			var page bytes.Buffer
			testenv.Check(t, r.WriteHTML(&page, markup))
			path := filepath.Join(t.TempDir(), "trace.html")
			testenv.Check(t, os.WriteFile(path, page.Bytes(), 0o666))
			b.EachView(t, path, func(t *testing.T, _ browsertest.View) {
				got := browsertest.Eval[[3]int](t, b, `[document.querySelectorAll("figure svg").length, document.querySelectorAll("#x").length,
					[...document.querySelectorAll("article")].filter(a => a.textContent.includes("ran again")).length]`)
				if got != [3]int{2, 0, r.Harmful} {
					t.Errorf("plots, injected elements and diagrams: %v", got)
				}
			})
		})
	}
}

func TestPageOfOddTimes(t *testing.T) {
	const decades = 30 * 365 * 24 * time.Hour
	for _, pauses := range [][3]time.Duration{{1, 1, 1}, {decades, 1, 1}, {1, decades, -decades}, {-decades, -1, decades}} {
		var s scene
		s.udp(hostA, server, []byte("no RPC"))
		for i, message := range [][]byte{nfs3(1, nfsMkdir), nfs3(1, nfsMkdir), resultOf(1, nfsExist)} {
			s.pause(pauses[i])
			s.talk(message)
		}
		var page strings.Builder
		err := read(t, s.pcapng(), Options{}).WriteHTML(&page, "")
		if err != nil || strings.Count(page.String(), "<figure") != 2 || strings.Contains(page.String(), "NaN") {
			t.Errorf("pauses %v: %v, %d plots", pauses, err, strings.Count(page.String(), "<figure"))
		}
	}
}
