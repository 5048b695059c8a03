package history

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"
	"testing"
	"time"
)

const sample = `{"client":1,"op":"append","key":"k","value":"x","call":10,"return":12,"result":"","status":"KV_OK"}
{"client":2,"op":"get","key":"k","call":13,"return":14,"result":"x"}
`

func TestReadsFilesAsSaved(t *testing.T) {
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"blank lines":     "\n" + strings.ReplaceAll(sample, "\n", "\n \t\n"),
		"no last newline": strings.TrimSpace(sample),
		"byte order mark": "\ufeff" + sample,
		"letter case":     strings.NewReplacer(`"op"`, `"Op"`, "get", "GET", "KV_OK", "kv_ok").Replace(sample),
		"seconds":         strings.NewReplacer(":10", ":0.10", ":12", ":0.12", ":13", ":0.13", ":14", ":1.4e-1").Replace(sample),
	} {
		ops := read(t, text)
		if len(ops) != 2 || ops[1].String() != `get "k" → "x"` || ops[0].Return >= ops[1].Call {
			t.Errorf("%s: %+v", name, ops)
		}
	}
}

func TestBadLinesAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		`{"op":"get","key":"k","call":2,"return":1}`:                     "before its call",
		`{"op":"get","key":"k","call":1,"retrun":2}`:                     `unknown field "retrun"`,
		`{"op":"get","key":"k","return":2}`:                              `no "call"`,
		`{"op":"get","call":1}`:                                          `needs a "key"`,
		`{"op":"get","key":7,"call":1}`:                                  `"key" cannot be a JSON number`,
		`{"op":"get","key":"k","call":1e99}`:                             "64 bits",
		`{"op":"cas","key":"k","call":1}`:                                `"op" is "cas"`,
		`{"op":"id","call":1,"return":2}`:                                `needs the "id"`,
		`{"op":"put","key":"k","call":1,"status":"fine"}`:                `"status" is "FINE"`,
		`{"op":"put","key":"k","call":1,"return":2,"status":"KV_NOENT"}`: "put never answers KV_NOENT",
		`{"op":"get","key":"k"`:                                          "cut short",
		`{"op":"get","key":"k","call":1},`:                               "text after the object",
		`[`:                                                              "not a JSON object",
		"{\"key\":\"\xff\"}":                                             "not UTF-8",
		strings.Repeat("x", maxLine+1):                                   "longer than 16 MiB",
	} {
		_, err := Read(strings.NewReader(sample + "\n" + line))
		if err == nil || !strings.HasPrefix(err.Error(), "line 4: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want line 4 and %q", line, err, want)
		}
	}
}

func TestTooManyOperations(t *testing.T) {
	defer func(n int) { maxOps = n }(maxOps)
	maxOps = 2
	read(t, sample)
	if _, err := Read(strings.NewReader(sample + sample)); err == nil || !strings.Contains(err.Error(), "line 3: a history has at most 2") {
		t.Errorf("got %v", err)
	}
}

func TestRecordedHistoryChecks(t *testing.T) {
	var (
		file    bytes.Buffer
		mu      sync.Mutex
		clients sync.WaitGroup
		kv      = store{entries: map[string]entry{}}
	)
	r := NewRecorder(&file)
	for client := range 4 {
		clients.Go(func() {
			for range 50 {
				op := r.Begin(Op{Client: client, Kind: Append, Key: "k", Value: "<é>\n"})
				mu.Lock()
				op = kv.run(op, kv.entries["k"].revision+1)
				mu.Unlock()
				r.End(op)
			}
		})
	}
	clients.Wait()
	if err := r.Flush(); err != nil {
		t.Fatal(err)
	}
	if report := Check(t.Context(), read(t, file.String())); report.Verdict != Linearizable || report.Operations != 200 {
		t.Error(report)
	}
	r.End(Op{Kind: Put, Key: "k", Value: "\xff"})
	if r.Flush() == nil {
		t.Error("bytes that JSON cannot hold were recorded")
	}
}

func FuzzHistory(f *testing.F) {
	f.Add(sample)
	f.Add(inTurn(`"op":"create","verifier":"v","call":0`, `"op":"swap","expect":1,"revision":2`, `"op":"list","keys":["k"]`, `"op":"id","id":1`, `"op":"delete"`))
	f.Fuzz(func(t *testing.T, text string) {
		ops, err := Read(strings.NewReader(text))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "line ") {
				t.Fatalf("no line in %q", err)
			}
			return
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		report := Check(ctx, ops)
		if report.Verdict == NotLinearizable && !strings.Contains(report.String(), "    line ") {
			t.Fatalf("no operation is named in %s", report)
		}
		if err := report.WriteHTML(io.Discard); err != nil {
			t.Fatal(err)
		}
	})
}

func TestHalfACharacterIsRefused(t *testing.T) {
	for value, ok := range map[string]bool{`\udc80`: false, `\uD83Dx`: false, `\\\udc80`: false, `\ud83d\ude00`: true, `\\udc80`: true} {
		_, err := Read(strings.NewReader(`{"op":"put","key":"k","call":1,"value":"` + value + `"}`))
		if (err == nil) != ok {
			t.Errorf("%s: got %v", value, err)
		}
	}
}
