package lab

import (
	"log/slog"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

const anyPort = "127.0.0.1:0"

var quiet = slog.New(slog.DiscardHandler)

// cache returns the cache that the run's scheme calls for.
func (r *run) cache(config drc.Config) *drc.Cache {
	if r.scheme == None {
		return nil
	}
	return drc.New(config)
}

// store opens a store in this process.
func (r *run) store(config kvserver.Config) *kvserver.Server {
	config.Logger = quiet
	kv, err := kvserver.Open(config)
	r.check(err)
	r.atEnd(func() { kv.Close() })
	return kv
}

// serve answers the KV program in this process, and returns the address.
func (r *run) serve(h oncrpc.Handler) string {
	server := &oncrpc.Server{Logger: quiet, Observer: r.net.recording, Poll: -1}
	for version := uint32(kvprog.KV_V1); version <= kvprog.KV_V3; version++ {
		server.Handle(kvprog.KV_PROG, version, h)
	}
	listener, socket, err := oncrpc.Listen(anyPort)
	r.check(err)
	go server.Serve(listener)
	go server.ServePacket(socket)
	r.atEnd(func() { server.Close() })
	return listener.Addr().String()
}

// proxy puts the network in front of a server, and returns the address for its
// clients. A server with a name has a lane of its own in the diagram. With no
// rules, the network follows the experiment's script.
func (r *run) proxy(name, server string, rules ...string) string {
	t := r.net.tap(name)
	config := fault.Config{Rules: fault.MustParseRules(rules...), Seed: r.config.Seed, Observer: t}
	if rules == nil {
		config.Script = t.script
	}
	proxy, err := fault.Listen(anyPort, server, config)
	r.check(err)
	r.atEnd(func() { proxy.Close() })
	return proxy.Addr().String()
}

// usualServer starts a server with default settings behind the network.
func (r *run) usualServer(name string, rules ...string) string {
	return r.proxy(name, r.serve(r.store(r.cached(kvserver.Config{}, drc.Config{}))), rules...)
}
