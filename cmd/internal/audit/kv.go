package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// kv writes with APPEND, whose reply holds the value that the key had.
type kv struct {
	prefix string
	keys   map[kvprog.KVKey]bool // all that may have been written
}

// KV returns version 1 of the KV program as a target.
func KV() Target {
	return &kv{prefix: "hapax-audit-" + randomID() + "/", keys: map[kvprog.KVKey]bool{}}
}

func (t *kv) Notice() string {
	return fmt.Sprintf("It writes up to a few hundred keys under %s, and deletes them at the end.", t.prefix)
}

func (t *kv) Proc() oncrpc.Proc {
	return oncrpc.Proc{Program: kvprog.KV_PROG, Version: kvprog.KV_V1, Procedure: kvprog.KV_APPEND}
}

// open only reads, so that a server which is not there, or refuses us, leaves nothing to clean up.
func (t *kv) open(ctx context.Context, s *socket) error {
	get, err := newCall(kvprog.KV_GET, t.fillerKey().EncodeXDR)
	if err == nil {
		_, err = s.call(ctx, get)
	}
	if err == nil {
		t.keys[t.fillerKey()] = true
	}
	return err
}

func (t *kv) write(name string) (call, error) {
	pair := kvprog.KVPair{Key: kvprog.KVKey(t.prefix + name), Value: []byte("x")}
	t.keys[pair.Key] = true
	return newCall(kvprog.KV_APPEND, pair.EncodeXDR)
}

func (t *kv) accepted(results []byte) error {
	if status := kvStatus(results); status != kvprog.KV_OK {
		return untested(fmt.Sprintf("a write to a fresh key got %v", status.String()))
	}
	return nil
}

func kvStatus(results []byte) kvprog.KVStatus {
	var d xdr.Decoder
	d.Reset(results)
	return kvprog.KVStatus(d.Int32())
}

func (t *kv) fillerKey() kvprog.KVKey { return kvprog.KVKey(t.prefix + "filler") }

// filler appends nothing, so that the replies do not grow.
func (t *kv) filler(int) (call, error) {
	pair := kvprog.KVPair{Key: t.fillerKey()}
	return newCall(kvprog.KV_APPEND, pair.EncodeXDR)
}

// twoProcedures pairs an APPEND, which returns the old value, with a PUT, which returns none.
func (t *kv) twoProcedures(name string) (trial, error) {
	first, err := t.write(name)
	put := call{procedure: kvprog.KV_PUT, args: first.args}
	return trial{setup: []call{put}, first: first, second: put}, err
}

func (t *kv) close(ctx context.Context, s *socket) error {
	keys := slices.Collect(maps.Keys(t.keys))
	err := inParallel(ctx, len(keys), func(ctx context.Context, i int) error {
		c, err := newCall(kvprog.KV_DELETE, keys[i].EncodeXDR)
		if err != nil {
			return err
		}
		results, err := s.call(ctx, c)
		if status := kvStatus(results); err == nil && status != kvprog.KV_OK && status != kvprog.KV_NOENT {
			return fmt.Errorf("DELETE got %v", status.String())
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("keys under %s may be left (%w)", t.prefix, err)
	}
	return nil
}
