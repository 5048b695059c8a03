// Package kvserver serves the KV program of kv.x, from memory or from a data
// directory.
//
// Its three versions share one store and differ in how they recognise a
// repeated write: version 1 by its XID, in a [drc.Cache]; version 2 by a
// clerk's sequence number; version 3 by a session's. With a data directory, a
// write and its stored reply reach the disk together, before the reply is sent.
// Version 1 has that only with a [Config.StoredCache].
//
// # The route of a PUT
//
//  1. serve.go: [Server.ServeRPC] passes version 1 through the cache, and respond
//     has the generated stub decode the call.
//  2. write.go: KVPut makes a command. The method write detaches the call from the
//     goroutine that reads the sockets, and commit hands the command to the back end.
//     If there is a stored cache, stored.go first adds which call the write is.
//  3. ../internal/store/durable.go: Commit queues the command for the committer's
//     goroutine and sleeps. The committer applies a group of commands, and flushes it.
//  4. ../internal/machine/apply.go: Apply and write decide what the command does.
//  5. ../internal/store/disk.go: Put adds the change to a batch, and Flush syncs that
//     batch and shows it to readers. The committer then wakes the call.
//
// In memory, steps 3 and 5 are ../internal/store/memory.go, and no goroutine changes.
package kvserver

import (
	"context"
	"math/rand/v2"
	"sync"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A Server is the handlers of the KV program and the store behind them. It
// detaches a call before it waits, so it suits an [oncrpc.Server] that is Quick.
type Server struct {
	config  Config
	limits  machine.Limits
	backend store.Backend
	epoch   uint64
	ids     idBatch
	disk    diskUsage
	stored  storedCache

	v1         oncrpc.Handler // behind the cache
	responders sync.Pool

	stopClocks func()
	closeOnce  sync.Once
	closeErr   error
}

// Open starts a store. It refuses a directory that is in use, is not a data
// directory, has a newer format or is damaged, and leaves it as it was.
func Open(config Config) (*Server, error) {
	if err := config.resolve(); err != nil {
		return nil, err
	}
	backend, err := config.openBackend()
	if err != nil {
		return nil, err
	}
	return newServer(config, backend), nil
}

func newServer(config Config, backend store.Backend) *Server {
	s := &Server{config: config, limits: config.limits(), backend: backend, epoch: rand.Uint64()}
	s.stored.limits = config.cacheLimits()
	s.ids.refilling = make(chan struct{}, 1)
	s.responders.New = func() any { return newResponder(s) }
	// Reads and NEXT_ID are left out: a false hit would give two clients one id.
	s.v1 = config.Cache.Wrap(oncrpc.HandlerFunc(s.respond),
		kvprog.KV_PUT, kvprog.KV_APPEND, kvprog.KV_DELETE, kvprog.KV_CREATE, kvprog.KV_SWAP)

	ctx, cancel := context.WithCancel(context.Background())
	var clocks sync.WaitGroup
	clocks.Go(func() { s.keepLeases(ctx) })
	clocks.Go(func() { s.ageCache(ctx) })
	s.stopClocks = func() {
		cancel()
		clocks.Wait()
	}
	return s
}

// Register makes s the handler of versions 1 to 3 of the KV program in rpc.
func (s *Server) Register(rpc *oncrpc.Server) {
	for version := uint32(kvprog.KV_V1); version <= kvprog.KV_V3; version++ {
		rpc.Handle(kvprog.KV_PROG, version, s)
	}
}

// Failed is closed when the store meets an error that it cannot survive, such
// as a full disk, a failed sync or damaged data. From then on no write is
// acknowledged and no read is answered: report [Server.Err] and exit.
func (s *Server) Failed() <-chan struct{} { return s.backend.Failure().Done() }

// Err returns the error that closed [Server.Failed], or nil.
func (s *Server) Err() error { return s.backend.Failure().Err() }

// Close stops the store and frees its directory. Shut the [oncrpc.Server] down
// first, or its later calls get KV_UNAVAILABLE from a store on disk.
func (s *Server) Close() error {
	s.closeOnce.Do(func() {
		s.stopClocks()
		s.closeErr = s.backend.Close()
	})
	return s.closeErr
}
