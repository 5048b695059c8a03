package once

import (
	"context"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	DefaultTTL   = defaultTTL
	DefaultLease = defaultLease
)

func (g *Guard) ServeStock(ctx context.Context, call *oncrpc.Call, h oncrpc.Handler) error {
	return g.serveStock(ctx, call, h)
}

func (g *Guard) Envelope() oncrpc.Handler {
	return checked(envelope.NewOnceV1Handler(sessionServer{g}))
}
