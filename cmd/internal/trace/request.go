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
	args []byte
	cut  bool
}

// read overwrites r, and uses its memory again.
func (r *request) read(h *wire.Call, cut bool, procs *procedures) {
	service := gssService(h.Cred)
	outer := oncrpc.Proc{Program: h.Program, Version: h.Version, Procedure: h.Procedure}
	id, args, slot, enveloped := wellknown.OpenCall(outer, unwrap(h.Args, service))
	r.wrapping = wrapping{service, enveloped}
	r.xid = h.XID
	r.id = id
	r.readArguments(procs.get(id), args, cut)
	if enveloped {
		r.Slot = slot
		r.Essence = args
	}
	if control := gssControl(h.Cred); control != "" {
		r.Operations = append(r.Operations, control)
	}
}

func (r *request) readArguments(proc *procedure, args []byte, cut bool) {
	r.proc = proc
	r.args = args
	r.cut = cut
	proc.rules.ReadCall(args, &r.Call)
	if proc.declared != 0 {
		r.Effect = proc.declared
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
			if answer, _ := envelope.DecodeAnswer(outer); answer.Status == envelope.ONCE_FAILED {
				r.Status += " " + answer.Failure.Err().Status.String()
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
