package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/dynamic"
	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/xdr"
)

// printValue gives a pipe the bytes as they are, and a terminal lines that are safe.
func printValue(w io.Writer, entry kvprog.KVEntry) error {
	text := string(entry.Value)
	if terminal.Is(w) && text != "" {
		text = strings.TrimSuffix(terminal.SafeLines(text), "\n") + "\n"
	}
	_, err := io.WriteString(w, text)
	return err
}

func printRevision(w io.Writer, entry kvprog.KVEntry) error {
	_, err := fmt.Fprintln(w, entry.Revision)
	return err
}

// printJSON prints the result of a call, if it had one.
func (k keyCommand) printJSON(w io.Writer, entry kvprog.KVEntry, err error) error {
	var result struct {
		Status   string `json:"status"`
		Revision uint64 `json:"revision,omitempty"`
		Value    any    `json:"value,omitempty"`
	}
	status, verdict := err.(kvprog.KVStatus)
	switch {
	case errors.Is(err, kvprog.ErrUnknownOutcome):
		status = kvprog.KV_UNKNOWN
	case err != nil && !verdict:
		return nil
	case err == nil && (k.name == "get" || k.name == "append"):
		result.Value = jsonBytes(entry.Value)
	}
	result.Status = status.String()
	result.Revision = entry.Revision
	return printJSON(w, result)
}

// jsonBytes writes a key or a value as "hapax call" does: a string, or {"hex":"00ff"}.
func jsonBytes(data []byte) json.RawMessage {
	var e xdr.Encoder
	e.Opaque(data, xdr.Unbounded)
	var d xdr.Decoder
	d.Reset(e.Bytes())
	return dynamic.Decode(&d, &idl.Type{Kind: idl.Opaque, Len: idl.Value{N: idl.Unbounded}})
}

func explainVerdict(err error, args keyArgs) error {
	no := func(format string, a ...any) error {
		return exitWith(exitNo, fmt.Errorf("%w: %s", err, fmt.Sprintf(format, a...)))
	}
	switch err {
	case kvprog.KV_NOENT:
		return no("no key %q", args.key)
	case kvprog.KV_EXIST:
		return no("%q exists already; 'hapax put' replaces it", args.key)
	case kvprog.KV_CONFLICT:
		return no("%q is not at revision %d; 'hapax get --json' shows where it is", args.key, args.revision)
	case kvprog.KV_TOOBIG:
		return no("the value of %q would pass %s", args.key, formatSize[int](kvprog.KV_MAX_VALUE))
	case kvprog.KV_NOSPACE:
		return no("the server is full; delete keys, or raise its --max-bytes, --max-reply-bytes or memory limit")
	case kvprog.KV_INVAL:
		return fmt.Errorf("%w: a key cannot be empty", err)
	}
	return err
}
