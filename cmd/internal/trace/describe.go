package trace

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/dynamic"
	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/xdr"
)

const (
	maxDecoded      = 4 << 10 // bytes in arguments or results that are decoded
	maxDecodedTotal = 8 << 20 // bytes of values and names in a report
	maxKeptArgs     = 1 << 10 // bytes of every call's arguments that go into the journal
	maxName         = 1 << 10
)

// A describer turns what little is remembered of a call into a report's terms.
type describer struct {
	began    int64
	files    []string // their names, if there are several
	comments comments
	journal  journal
	decoded  int
}

func (d *describer) message(seen sighting, toServer route, xid uint32) Message {
	m := Message{
		Frame: int(seen.frame), Time: time.Duration(seen.at - d.began).Seconds(), Transport: "udp",
		Client: toServer.from, Server: toServer.to, XID: xid, Comment: d.comments.text(seen.comment), order: seen.order,
	}
	if toServer.tcp {
		m.Transport = "tcp"
	}
	if d.files != nil {
		m.File = d.files[seen.file]
	}
	return m
}

func (c *call) route(port uint16) route {
	return route{netip.AddrPortFrom(c.path.client, port), c.path.server, c.tcp}
}

func (d *describer) firstCopy(c *call) Message { return d.message(c.sent, c.route(c.port), c.xid) }

func (d *describer) firstReply(c *call) Message {
	m := d.message(c.reply.sighting, c.route(c.reply.port), c.xid)
	m.compared = c.reply
	m.outcome = c.reply.outcome
	kept := d.journal.get(c.reply.kept)
	if h, err := wire.ParseReply(kept); err == nil {
		r := readResponse(c, &h, c.reply.cut || len(kept) < int(c.reply.size))
		d.addResponse(&m, c.proc, &r)
	}
	return m
}

// addResponse and request describe in full for as long as the report has space for values.
func (d *describer) addResponse(m *Message, proc *procedure, r *response) {
	m.describe(proc, r, d.decoded < maxDecodedTotal)
	d.decoded += len(m.Result)
}

func (d *describer) request(c *call, r *request) Request {
	described := Request{Name: c.proc.Name, XID: c.xid, Server: c.path.server, Details: r.details(d.decoded < maxDecodedTotal)}
	for _, arg := range described.Arguments {
		d.decoded += len(arg)
	}
	for _, name := range described.Names {
		d.decoded += len(name)
	}
	return described
}

func (m *Message) describe(proc *procedure, r *response, withValues bool) {
	m.Status = status(&r.header)
	m.ProgramStatus = r.Status
	m.outcome = r.Outcome
	if withValues && r.hasResults && proc.spec != nil && proc.Procedure != 0 {
		var values []json.RawMessage
		values, m.Misfit = decode([]*idl.Type{proc.spec.Result}, r.results, r.cut)
		if len(values) > 0 && len(r.results) > 0 {
			m.Result = values[0]
		}
	}
}

func (r *request) details(withValues bool) Details {
	d := Details{Operations: slices.Clone(r.Operations), Encrypted: r.encrypted()}
	if slot := r.Slot; slot.Kind != 0 {
		session := slot.Session[:]
		if slot.Kind == wellknown.KVClerk {
			session = session[:8]
		}
		d.Slot = &Slot{slot.Kind.String(), hex.EncodeToString(session), slot.Number, slot.Sequence}
	}
	if !withValues {
		return d
	}
	for _, name := range r.Names {
		d.Names = append(d.Names, string(name[:min(len(name), maxName)]))
	}
	// RPCSEC_GSS sends arguments of its own to procedure 0.
	if spec := r.proc.spec; spec != nil && !r.encrypted() && r.control == 0 {
		d.Arguments, d.Misfit = decode(spec.Args, r.args, r.cut)
	}
	return d
}

// decode returns the values in b, or says where b does not fit their types.
// It does neither if b is too large, or is cut short and fits as far as it goes.
func decode(types []*idl.Type, b []byte, cut bool) (values []json.RawMessage, misfit string) {
	if len(b) > maxDecoded {
		return nil, ""
	}
	values, left, err := decodeValues(types, b)
	switch {
	case err == nil && left > 0:
		return values, fmt.Sprintf("at byte %d: %s left over", len(b)-left, count(left, "byte"))
	case err == nil:
		return values, ""
	case errors.Is(err, xdr.ErrShort) && cut:
		return nil, ""
	case errors.Is(err, xdr.ErrShort):
		return nil, fmt.Sprintf("at byte %d: the message ends too soon", len(b))
	}
	// A decoder does not say where it failed, but it fails alike on no fewer words than these.
	words := sort.Search(len(b)/4, func(n int) bool {
		_, _, again := decodeValues(types, b[:4*n])
		return again != nil && again.Error() == err.Error()
	})
	return nil, fmt.Sprintf("at byte %d: %s", max(0, 4*words-4), strings.TrimPrefix(err.Error(), "xdr: "))
}

func decodeValues(types []*idl.Type, b []byte) (values []json.RawMessage, left int, err error) {
	var d xdr.Decoder
	d.Reset(b)
	d.Borrow()
	for _, t := range types {
		values = append(values, dynamic.Decode(&d, t))
	}
	return values, len(d.Rest()), d.Err()
}
