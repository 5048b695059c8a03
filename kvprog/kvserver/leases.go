package kvserver

import (
	"context"
	"time"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
)

// keepLeases is the machine's clock. Each wait starts when the last tick is
// final, so a stalled server makes leases longer and never shorter.
func (s *Server) keepLeases(ctx context.Context) {
	for sleep(ctx, s.config.Lease/machine.TicksPerLease) {
		term, stats := s.backend.Term(), s.backend.Stats()
		if term == 0 || stats.Clerks+stats.Sessions == 0 {
			continue
		}
		tick := machine.Command{Kind: machine.TICK, Keeper: s.epoch + term}
		if err := s.backend.Commit(ctx, &tick, new(machine.Result)); err != nil {
			s.config.Logger.Debug("leases did not age", "error", err)
		}
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
