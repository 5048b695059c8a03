package trace

import (
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
)

// A Filter chooses calls by their first copy. Their other copies and their replies go with them.
// A call must match one entry of each list that has any.
type Filter struct {
	Clients, Servers []Address
	Programs         []string // names or numbers
	Procedures       []string // names or numbers, or names of operations
	Since, Until     *Moment

	hid bool // some message did not pass
}

// An Address is a host or a network, with a port or with any.
type Address struct {
	hosts netip.Prefix // not valid for any host
	port  uint16
}

// ParseAddress reads HOST, HOST:PORT, :PORT or NETWORK/BITS. It looks up no names.
func ParseAddress(text string) (Address, error) {
	whole := func(host netip.Addr) netip.Prefix {
		host = host.Unmap().WithZone("")
		return netip.PrefixFrom(host, host.BitLen())
	}
	if host, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return Address{hosts: whole(host)}, nil
	}
	if hosts, err := netip.ParsePrefix(text); err == nil {
		return Address{hosts: hosts}, nil
	}
	if both, err := netip.ParseAddrPort(text); err == nil {
		return Address{whole(both.Addr()), both.Port()}, nil
	}
	if port, err := strconv.ParseUint(strings.TrimPrefix(text, ":"), 10, 16); err == nil && text[0] == ':' {
		return Address{port: uint16(port)}, nil
	}
	return Address{}, errors.New("want an address such as 10.0.0.5, 10.0.0.5:2049, :2049 or 10.0.0.0/24")
}

func (a Address) matches(end netip.AddrPort) bool {
	return (!a.hosts.IsValid() || a.hosts.Contains(end.Addr().Unmap())) && (a.port == 0 || a.port == end.Port())
}

// A Moment is a time of day, or a time since the first frame.
type Moment struct {
	clock  time.Time
	offset time.Duration
}

// ParseMoment reads a number of seconds, a duration, or a time as in RFC 3339.
func ParseMoment(text string) (*Moment, error) {
	if clock, err := time.Parse(time.RFC3339, text); err == nil {
		return &Moment{clock: clock}, nil
	}
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	if offset, err := time.ParseDuration(text); err == nil && offset >= 0 {
		return &Moment{offset: offset}, nil
	}
	return nil, errors.New("want a time since the first frame, such as 2.5 or 1m30s, or one such as 2026-03-01T14:00:00Z")
}

// compare returns whether at is before m, at it or after it, as -1, 0 or 1.
func (m *Moment) compare(at, began int64) int {
	if m.clock.IsZero() {
		return time.Unix(0, at).Compare(time.Unix(0, began).Add(m.offset))
	}
	return time.Unix(0, at).Compare(m.clock)
}

func (f *Filter) passesCall(msg *message, r *request, began int64) bool {
	passes := f.passesPlace(msg.route, msg.at, began) &&
		anyOf(f.Programs, r.proc.isProgram) &&
		anyOf(f.Procedures, func(name string) bool {
			return r.proc.isProcedure(name) || slices.ContainsFunc(r.Operations, func(op string) bool { return strings.EqualFold(op, name) })
		})
	f.hid = f.hid || !passes
	return passes
}

// passesOrphan knows neither the program nor the procedure.
func (f *Filter) passesOrphan(msg *message, began int64) bool {
	passes := f.passesPlace(msg.reverse(), msg.at, began) && len(f.Programs)+len(f.Procedures) == 0
	f.hid = f.hid || !passes
	return passes
}

func (f *Filter) passesPlace(toServer route, at, began int64) bool {
	return anyOf(f.Clients, func(a Address) bool { return a.matches(toServer.from) }) &&
		anyOf(f.Servers, func(a Address) bool { return a.matches(toServer.to) }) &&
		(f.Since == nil || f.Since.compare(at, began) >= 0) &&
		(f.Until == nil || f.Until.compare(at, began) <= 0)
}

func anyOf[T any](list []T, matches func(T) bool) bool {
	return len(list) == 0 || slices.ContainsFunc(list, matches)
}

// isProgram and isProcedure take the name from a spec, the well-known name, or the number.
func (n Name) isProgram(text string) bool {
	return names(text, n.Program, n.ProgramName, wellknown.Program(n.Program))
}

func (n Name) isProcedure(text string) bool {
	return names(text, n.Procedure, n.ProcedureName, wellknown.Procedure(n.Program, n.Version, n.Procedure))
}

func names(text string, number uint32, known ...string) bool {
	if text == "" {
		return false
	}
	if text[0] >= '0' && text[0] <= '9' {
		n, err := strconv.ParseUint(text, 0, 32)
		return err == nil && uint32(n) == number
	}
	return slices.ContainsFunc(known, func(name string) bool { return strings.EqualFold(name, text) })
}
