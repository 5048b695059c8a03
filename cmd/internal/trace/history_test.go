package trace

import (
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/kvprog"
)

// Statuses and procedures of NFS.
const (
	nfsOK, nfsExist, nfsJukebox = 0, 17, 10008
	nfsGetattr, nfsMkdir        = 1, 9
)

func callTo(xid, program, version, procedure uint32, args ...uint32) []byte {
	return encode(&wire.Call{XID: xid, Program: program, Version: version, Procedure: procedure, Args: words(args...)})
}

func resultOf(xid uint32, results ...uint32) []byte { return replyOf(xid, string(words(results...))) }

// nfs3 is a call about the name "a" in a directory.
func nfs3(xid, procedure uint32) []byte { return callTo(xid, 100003, 3, procedure, 4, 7, 1, 'a'<<24) }

// remove4 is SEQUENCE, PUTROOTFH and REMOVE "a".
func remove4(xid, slot, seq, highest uint32) []byte {
	return callTo(xid, 100003, 4, 1, 0, 1, 3, 53, 1, 2, 3, 4, seq, slot, highest, 1, 24, 28, 1, 'a'<<24)
}

func removed4(xid, highest, status uint32) []byte {
	return resultOf(xid, status, 0, 3, 53, 0, 1, 2, 3, 4, 1, 0, highest, highest, 0, 24, 0, 28, status)
}

func inEnvelope(xid uint32, seq uint64) []byte {
	inner := &envelope.OnceCallArgs{Session: envelope.OnceSessionID{9}, Seq: seq, Prog: kvprog.KV_PROG, Vers: 1, Proc: kvprog.KV_DELETE, Args: words(1, 'k'<<24)}
	return append(callTo(xid, envelope.ONCE_PROG, 1, envelope.ONCE_CALL), encode(inner)...)
}

func outOfEnvelope(xid uint32, status envelope.OnceStatus, results ...uint32) []byte {
	return replyOf(xid, string(encode(&envelope.OnceCallReply{Outcome: envelope.OnceOutcome{Status: status, Results: words(results...)}})))
}

// talk sends messages between hostA and the server, each in its own direction.
func (s *scene) talk(messages ...[]byte) { s.talkBetween(hostA, server, messages...) }

func (s *scene) talkBetween(client, server netip.AddrPort, messages ...[]byte) {
	for _, m := range messages {
		if m[7] == 0 {
			s.udp(client, server, m)
		} else {
			s.udp(server, client, m)
		}
	}
}

// counted leaves out the counts of 0.
func counted[K comparable](counts map[K]int) map[K]int {
	maps.DeleteFunc(counts, func(_ K, n int) bool { return n == 0 })
	return counts
}

func TestVerdicts(t *testing.T) {
	mkdir, getattr, unknown := nfs3(1, nfsMkdir), nfs3(1, nfsGetattr), callOf(1, "")
	ok, exists, later := resultOf(1, nfsOK), resultOf(1, nfsExist), resultOf(1, nfsJukebox)
	gss := func(service, seq uint32, body ...uint32) []byte {
		cred := wire.Auth{Flavor: rpcsecGSS, Body: words(1, 0, seq, service, 0)}
		return encode(&wire.Call{XID: 1, Program: 100003, Version: 3, Procedure: nfsMkdir, Cred: cred, Args: words(body...)})
	}
	clerk := func(xid, ack uint32) []byte {
		return callTo(xid, kvprog.KV_PROG, 2, 2, 0, 5, 0, 9, 0, ack, 4, 1, 'k'<<24)
	}
	for name, c := range map[string]struct {
		messages [][]byte
		want     Verdict // "" if nothing is retried
		brief    string
	}{
		"a second MKDIR":              {[][]byte{mkdir, ok, mkdir, exists}, Harmful, `MKDIR "a": NFS3_OK, then NFS3ERR_EXIST`},
		"a copy that was not seen":    {[][]byte{mkdir, ok, exists}, Harmful, `MKDIR "a": NFS3_OK, then NFS3ERR_EXIST`},
		"two runs after a refusal":    {[][]byte{mkdir, later, mkdir, ok, mkdir, exists}, Harmful, `MKDIR "a": NFS3_OK, then NFS3ERR_EXIST`},
		"a refusal between two runs":  {[][]byte{mkdir, ok, mkdir, later, mkdir, exists}, Harmful, `MKDIR "a": NFS3_OK, then NFS3ERR_EXIST`},
		"a replay":                    {[][]byte{mkdir, ok, mkdir, ok}, Equal, ""},
		"a refusal, then a replay":    {[][]byte{mkdir, later, mkdir, ok, mkdir, ok}, Refusal, ""},
		"refused by RPC":              {[][]byte{mkdir, ok, mkdir, encode(&wire.Reply{XID: 1, Status: wire.ProgUnavail})}, Refusal, ""},
		"SYSTEM_ERR may follow a run": {[][]byte{mkdir, ok, mkdir, encode(&wire.Reply{XID: 1, Status: wire.SystemErr})}, Harmful, ""},
		"a second read":               {[][]byte{getattr, resultOf(1, 0, 1), getattr, resultOf(1, 0, 2)}, Reread, "GETATTR: NFS3_OK, then other results"},
		"an unknown procedure":        {[][]byte{unknown, ok, unknown, exists}, Unjudged, ""},
		"only the second reply":       {[][]byte{mkdir, mkdir, exists}, Suspect, ""},
		"it failed the first time":    {[][]byte{mkdir, exists, mkdir}, OneReply, ""},
		"no reply":                    {[][]byte{mkdir, mkdir}, Unanswered, ""},
		"krb5i":                       {[][]byte{gss(2, 1, 20, 1, 4, 7, 1, 'a'<<24, 0), resultOf(1, 8, 1, 0, 0), gss(2, 2, 20, 2, 4, 7, 1, 'a'<<24, 0), resultOf(1, 8, 2, 17, 0)}, Harmful, `MKDIR "a": NFS3_OK, then NFS3ERR_EXIST`},
		"krb5p":                       {[][]byte{gss(3, 1, 4, 11), resultOf(1, 4, 12), gss(3, 2, 4, 13), resultOf(1, 4, 14)}, Unreadable, "MKDIR: encrypted"},
		"krb5p after a denial":        {[][]byte{gss(3, 1, 4, 11), encode(&wire.Reply{XID: 1, Denied: true, Status: 1, Auth: 14}), gss(3, 2, 4, 13), resultOf(1, 4, 14)}, Refusal, ""},
		"an unknown control of GSS":   {[][]byte{encode(&wire.Call{Program: testProgram, Cred: wire.Auth{Flavor: rpcsecGSS, Body: words(1, 9)}})}, "", ""},
		"a slot replays":              {[][]byte{remove4(1, 0, 1, 0), removed4(1, 5, 0), remove4(2, 0, 1, 3), removed4(2, 9, 0)}, Equal, `COMPOUND PUTROOTFH,REMOVE "a": NFS4_OK`},
		"a slot runs twice":           {[][]byte{remove4(1, 0, 1, 0), removed4(1, 5, 0), remove4(2, 0, 1, 0), removed4(2, 5, 2)}, Harmful, ""},
		"a session is gone":           {[][]byte{remove4(1, 0, 1, 0), removed4(1, 5, 0), remove4(2, 0, 1, 0), resultOf(2, 10052, 0, 1, 53, 10052)}, Refusal, ""},
		"other slots and numbers":     {[][]byte{remove4(1, 0, 1, 0), remove4(2, 1, 1, 0), remove4(3, 0, 2, 0)}, "", ""},
		"a clerk is past its number":  {[][]byte{clerk(1, 7), resultOf(1, 0, 0, 1, 0), clerk(2, 8), resultOf(2, 12)}, Refusal, `KV_CLERK_WRITE DELETE "k": KV_OK, then KV_STALE`},
		"an envelope says retry":      {[][]byte{inEnvelope(1, 4), outOfEnvelope(1, envelope.ONCE_RETRY), inEnvelope(2, 4), outOfEnvelope(2, 0, 1)}, Refusal, `KV_DELETE "k": ONCE_RETRY, then KV_NOENT`},
		"an envelope runs twice":      {[][]byte{inEnvelope(1, 4), outOfEnvelope(1, 0, 0, 0, 1, 0), inEnvelope(2, 4), outOfEnvelope(2, 0, 1)}, Harmful, ""},
		"an envelope's next number":   {[][]byte{inEnvelope(1, 4), inEnvelope(2, 5)}, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			var s scene
			s.talk(c.messages...)
			r := read(t, s.pcap(), Options{})
			want := map[Verdict]int{c.want: 1}
			delete(want, "")
			if !maps.Equal(counted(r.Verdicts), want) || r.Harmful != want[Harmful] || len(r.judged()) != len(want) {
				t.Fatalf("verdicts %v, %d harmful, %d listed; want %v", r.Verdicts, r.Harmful, len(r.judged()), want)
			}
			if c.brief != "" {
				if got := r.judged()[0].brief() + ": " + r.judged()[0].briefReplies(); got != c.brief {
					t.Errorf("got %s, want %s", got, c.brief)
				}
			}
		})
	}
}

func TestRepliesThatAreCutShortAreNotCalledEqual(t *testing.T) {
	for procedure, want := range map[uint32]Verdict{nfsMkdir: Unreadable, nfsGetattr: Equal} {
		s := scene{snap: 28 + 56}
		padding := make([]uint32, 10)
		s.talk(nfs3(1, procedure), resultOf(1, append(padding, 1)...), nfs3(1, procedure), resultOf(1, append(padding, 2)...))
		if got := read(t, s.pcap(), Options{}).Retried[0].Verdict; got != want {
			t.Errorf("procedure %d is %s, want %s", procedure, got, want)
		}
	}
}

func TestAHoleIsNoDifference(t *testing.T) {
	var s scene
	call, long := nfs3(1, nfsMkdir), resultOf(1, make([]uint32, 200)...)
	s.talk(call, long, call)
	s.fragments(server, hostA, 7, long)
	s.packets = s.packets[:len(s.packets)-1]
	if r := read(t, s.pcap(), Options{}); r.Differing != 0 || r.Verdicts[Unreadable] != 1 {
		t.Errorf("%d differ, and the verdicts are %v", r.Differing, counted(r.Verdicts))
	}
}

func TestDeclaredEffects(t *testing.T) {
	var s scene
	s.talk(callOf(1, ""), resultOf(1, 1), callOf(1, ""), resultOf(1, 2))
	for want, options := range map[Verdict]Options{Reread: {Reads: []string{"3"}}, Harmful: {Changes: []string{"3"}}} {
		if got := read(t, s.pcap(), options).Retried[0].Verdict; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestCauses(t *testing.T) {
	const ms = time.Millisecond
	call, ok := nfs3(1, nfsMkdir), resultOf(1, nfsOK)
	for name, c := range map[string]struct {
		usual time.Duration
		play  []any // messages, and the pauses between them
		want  []Cause
	}{
		"a reply was seen":           {ms, []any{call, ok, 200 * ms, call, ok}, []Cause{ReplyLost}},
		"a prompt reply to the copy": {ms, []any{call, 200 * ms, call, 400 * ms, call, ok}, []Cause{Lost, Lost}},
		"and it shows a second run":  {ms, []any{call, 200 * ms, call, resultOf(1, nfsExist)}, []Cause{ReplyLost}},
		"silence":                    {ms, []any{call, 200 * ms, call}, []Cause{Lost}},
		"both are answered late":     {ms, []any{call, 200 * ms, call, ok, ok}, []Cause{ServerSlow}},
		"two of three are answered":  {ms, []any{call, 200 * ms, call, 200 * ms, call, ok, ok}, []Cause{Lost, ServerSlow}},
		"the copy is ignored":        {ms, []any{call, 200 * ms, call, 90 * ms, ok}, []Cause{ServerSlow}},
		"the reply crosses the copy": {ms, []any{call, 199 * ms, ok, call, ok}, []Cause{ServerSlow}},
		"every call takes this long": {300 * ms, []any{call, 200 * ms, call, 100 * ms, ok}, []Cause{TimerEarly}},
		"the server says later":      {ms, []any{call, resultOf(1, nfsJukebox), 200 * ms, call, ok}, []Cause{CopyRefused}},
		"no timer is so short":       {ms, []any{call, 20 * time.Microsecond, call, ok, ok}, []Cause{Duplicated}},
	} {
		t.Run(name, func(t *testing.T) {
			var s scene
			for xid := range uint32(5) {
				s.talk(nfs3(100+xid, nfsMkdir))
				s.pause(c.usual)
				s.talk(resultOf(100+xid, nfsOK))
			}
			for _, step := range c.play {
				if pause, is := step.(time.Duration); is {
					s.pause(pause)
				} else {
					s.talk(step.([]byte))
				}
			}
			expectCauses(t, read(t, s.pcap(), Options{}), c.want...)
		})
	}
}

func TestBrokenConnectionIsACause(t *testing.T) {
	var s scene
	c, _ := s.connect(hostA, server, 100)
	c.send(callOf(1, ""))
	c, _ = s.connect(hostAPort2, server, 200)
	c.send(callOf(1, ""))
	s.pause(time.Second)
	c.send(callOf(1, ""))
	expectCauses(t, read(t, s.pcap(), Options{}), ConnectionBroken, Lost)
}

func TestCommentsSayWhatWasLost(t *testing.T) {
	var s scene
	s.talk(callOf(1, ""), callOf(1, ""), replyOf(1, ""), callOf(1, ""))
	w := blockWriter{binary.LittleEndian}
	file := slices.Concat(w.section(0), w.iface(),
		w.commented(0, s.packets[0], "dropped"), w.commented(1e5, s.packets[1], "executed"),
		w.commented(2e5-1, s.packets[2], "delayed, dropped"), w.commented(2e5, s.packets[3], "replayed"))
	expectCauses(t, read(t, file, Options{}), CallLost, ReplyLost)
}

func expectCauses(t *testing.T, r *Report, want ...Cause) {
	t.Helper()
	var got []Cause
	counts := map[Cause]int{}
	for _, m := range r.Retried[0].Calls[1:] {
		got = append(got, m.Cause)
		counts[m.Cause]++
	}
	if !slices.Equal(got, want) || r.Retried[0].Cause != want[0] || !maps.Equal(counted(r.Causes), counts) {
		t.Errorf("causes %v, counted as %v; want %v", got, r.Causes, want)
	}
}

func TestEveryRetransmissionHasACause(t *testing.T) {
	var s scene
	for range 3 * maxEvents {
		s.talk(callOf(1, ""))
	}
	if r := read(t, s.pcap(), Options{}); r.Causes[Lost] != r.Retransmissions {
		t.Errorf("%d retransmissions have the causes %v", r.Retransmissions, r.Causes)
	}
	for range 3 * maxEvents {
		s.talk(replyOf(1, ""))
	}
	if r := read(t, s.pcap(), Options{}); r.Causes[TimerEarly] != r.Retransmissions || len(counted(r.Causes)) != 1 {
		t.Errorf("once all are answered, the causes are %v", r.Causes)
	}
}

func TestReplyWithAHoleIsNotShownAsTheSecondRun(t *testing.T) {
	var s scene
	call, long := nfs3(1, nfsMkdir), resultOf(1, make([]uint32, 200)...)
	s.talk(call, resultOf(1, nfsJukebox), call, long, call)
	s.fragments(server, hostA, 7, long)
	s.packets = s.packets[:len(s.packets)-1]
	s.talk(call, resultOf(1, nfsExist))
	retry := read(t, s.pcap(), Options{}).Retried[0]
	if got := retry.briefReplies(); got != "NFS3_OK, then NFS3ERR_EXIST" {
		t.Errorf("the replies are shown as %q", got)
	}
	runs := 0
	for _, step := range retry.diagram().Steps {
		if strings.HasPrefix(step.Label, "ran") {
			runs++
		}
	}
	if runs != 2 {
		t.Errorf("the diagram has %d runs", runs)
	}
}
