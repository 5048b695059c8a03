//go:build !linux || portable || noring

package poll

// The build tag "noring" leaves io_uring out, so that the plain way can be tested.
type ring struct{}

func newRing() *ring              { return nil }
func (*ring) do([]Transfer, bool) {}
func (*ring) close()              {}
