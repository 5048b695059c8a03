package trace

import (
	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A wrapping is what stands between a message and its arguments or results.
type wrapping struct {
	service   uint8 // of RPCSEC_GSS
	control   uint8 // the place in gssControls of a call that manages a context, or 0
	enveloped bool  // by package once
}

func (w wrapping) encrypted() bool { return w.service == gssPrivacy }

// A request is a call without its wrapping.
type request struct {
	wellknown.Call
	wrapping
	xid  uint32
	id   oncrpc.Proc
	proc *procedure
	body []byte // the arguments, still in their envelope
	args []byte
	cut  bool
}

// read overwrites r, and uses its memory again.
func (r *request) read(h *wire.Call, cut bool, procs *procedures) {
	r.xid = h.XID
	r.cut = cut
	r.service = gssService(h.Cred)
	r.control = gssControl(h.Cred)
	r.body = unwrap(h.Args, r.service)
	var slot wellknown.Slot
	r.id, r.args, slot, r.enveloped = wellknown.OpenCall(oncrpc.Proc{Program: h.Program, Version: h.Version, Procedure: h.Procedure}, r.body)
	r.readArguments(procs.get(r.id), slot)
}

// recall reads the body of c again from what was kept of it, if anything.
func recall(c *call, kept []byte) *request {
	r := &request{wrapping: c.wrapping, body: kept, args: kept, cut: c.cut || len(kept) == 0 || len(kept) == keyedArguments}
	var slot wellknown.Slot
	if c.enveloped {
		_, r.args, slot, _ = wellknown.OpenCall(envelope.Proc(envelope.ONCE_CALL), kept)
	}
	r.readArguments(c.proc, slot)
	return r
}

// readArguments takes the slot of the envelope, which is none if there is no envelope.
func (r *request) readArguments(proc *procedure, slot wellknown.Slot) {
	r.proc = proc
	proc.rules.ReadCall(r.args, &r.Call)
	if proc.declared != 0 {
		r.Effect = proc.declared
	}
	if r.enveloped {
		r.Slot = slot
		r.Essence = r.args
	}
	if r.control != 0 {
		r.Operations = append(r.Operations, gssControls[r.control])
	}
}

// A response is a reply without its wrapping.
type response struct {
	wellknown.Reply
	header     wire.Reply
	results    []byte
	hasResults bool // those of the procedure, in the clear
	cut        bool
}

// readResponse reads a reply to c, or to no known call if c is nil.
func readResponse(c *call, h *wire.Reply, cut bool) response {
	r := response{header: *h, cut: cut}
	switch {
	case !h.Denied && h.Status == wire.SystemErr: // the only failure that may come after a run
		r.Outcome = wellknown.Failed
		return r
	case !h.OK():
		r.Outcome = wellknown.Refused
		return r
	case c == nil || c.encrypted():
		return r
	}
	r.results = unwrap(h.Results, c.service)
	if c.enveloped {
		outer := r.results
		var opened bool
		r.results, r.Reply, opened = wellknown.OpenReply(outer)
		if !opened {
			if outcome, _ := envelope.DecodeOutcome(outer); outcome.Status == envelope.ONCE_FAILED {
				r.Status += " " + outcome.Failure.Err().Status.String()
			}
			return r
		}
	}
	r.Reply = c.proc.rules.ReadReply(r.results)
	r.hasResults = true
	return r
}

// failure names the status of a reply that is no success.
func (r *response) failure() string {
	if !r.header.OK() {
		return status(&r.header)
	}
	return r.Status
}
