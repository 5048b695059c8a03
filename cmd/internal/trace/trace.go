// Package trace reads a packet capture and tells which RPC calls were retried,
// and which of those got replies that differ.
//
// It reads in one pass, and everything that it keeps has a limit. Frames go
// from a source through a peeler, and on TCP through a stream and its records,
// to the matcher, which counts them and feeds the listing.
package trace

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// retryHorizon is how late a retry is commonly sent. A shorter memory gets a warning.
const retryHorizon = 2 * time.Minute

// Options adjust Read. The zero value works.
type Options struct {
	Spec     *idl.Spec // names and decodes its programs
	Window   int       // calls remembered; 0 means DefaultWindow
	Messages io.Writer // if not nil, gets a line for each message
}

// MemoryTarget returns how large the heap need ever be, for the garbage
// collector, which would otherwise let it grow to twice what is in use.
func (o Options) MemoryTarget() int64 {
	const fixed, perCall = 92 << 20, 320
	return fixed + perCall*min(int64(cmp.Or(o.Window, DefaultWindow)), 1<<40)
}

type tracer struct {
	report Report
	source *source
	peeler *peeler
	conns  connections
	calls  matcher

	cut, foreign int // frames cut by a snap length, and of an unknown link type
	foreignLink  layers.LinkType
}

// Read reads a pcap or pcapng file, which may be gzipped. If it breaks off
// after its header, the report covers what came before and has a warning.
func Read(r io.Reader, options Options) (*Report, error) {
	source, err := openSource(r)
	if err != nil {
		return nil, err
	}
	t := newTracer(source, options)
	var f frame
	for err = source.next(&f); err == nil; err = source.next(&f) {
		t.add(&f)
		if source.pcap != nil && t.foreign > 0 { // all its frames are of one type
			break
		}
	}
	if t.foreign > 0 && t.foreign == t.report.Frames {
		return nil, fmt.Errorf("%s is not supported; use Ethernet, Linux cooked, loopback or raw IP", linkName(t.foreignLink))
	}
	t.conns.closeAll()
	t.report.Gaps = t.conns.gaps
	t.report.Procedures = t.calls.procs.table()
	t.calls.list.fill(&t.report)
	t.report.Warnings = t.warnings(err)
	report := t.report // a copy, which does not keep the tracer alive
	return &report, nil
}

func newTracer(source *source, options Options) *tracer {
	t := &tracer{source: source, peeler: newPeeler()}
	t.calls = matcher{
		seed:   maphash.MakeSeed(),
		window: newWindow(cmp.Or(options.Window, DefaultWindow)),
		procs:  procedures{spec: cmp.Or(options.Spec, new(idl.Spec)), rows: map[procedureID]*procedure{}},
		list:   listing{every: options.Messages, describer: describer{comments: comments{numbers: map[string]comment{}}}},
		report: &t.report,
	}
	t.conns = connections{calls: &t.calls, streams: map[route]*stream{}}
	return t
}

func (t *tracer) add(f *frame) {
	at := f.Timestamp.UnixNano()
	if t.report.Frames++; t.report.Frames == 1 {
		t.calls.list.began = at
	}
	if f.CaptureLength < f.Length {
		t.cut++
	}
	first, known := firstLayer(f)
	if !known {
		t.foreign++
		t.foreignLink = f.link
		return
	}
	p := packet{sighting: sighting{t.report.Frames, at, t.calls.list.comments.number(f.comment)}}
	switch {
	case !t.peeler.peel(first, f.data, &p):
	case p.tcp:
		t.conns.add(&p)
	default:
		t.conns.settle()
		t.calls.addDatagram(&p)
	}
}

func linkName(link layers.LinkType) string {
	if name := link.String(); name != "UnknownLinkType" {
		return fmt.Sprintf("link type %d (%s)", link, name)
	}
	return fmt.Sprintf("link type %d", link)
}

// warnings says in what ways the report may fall short. Reading ended with end.
func (t *tracer) warnings(end error) []string {
	list := []string{}
	warn := func(needed bool, format string, args ...any) {
		if needed {
			list = append(list, fmt.Sprintf(format, args...))
		}
	}
	truncated, window := errors.Is(end, io.ErrUnexpectedEOF), &t.calls.window
	warn(truncated, "the capture is truncated: it ends in the middle of a packet, after frame %d", t.report.Frames)
	warn(!truncated && end != io.EOF, "the capture cannot be read past frame %d: %v", t.report.Frames, end)
	warn(t.cut > 0, "a snap length cut %s short; messages are counted if their headers show, and compared as far as they go", count(t.cut, "frame"))
	warn(t.foreign > 0, "skipped %s of %s, which is not supported", count(t.foreign, "frame"), linkName(t.foreignLink))
	warn(t.source.dropped > 0, "the capture says that it left out %s", count(t.source.dropped, "packet"))
	warn(t.peeler.fragments.incomplete() > 0, "skipped %s with a fragment missing", count(t.peeler.fragments.incomplete(), "IP datagram"))
	warn(t.conns.stray > 0, "skipped bytes in %s: TLS, damage, or a message over %d MiB", count(t.conns.stray, "RPC stream"), maxRecord>>20)
	warn(t.conns.squeezed > 0, "read only the start of %s, to stay within the memory limit", count(t.conns.squeezed, "message"))
	warn(window.forgot && window.shortest < retryHorizon,
		"the window of %d calls covered as little as %v, and a later retry counts as a new call; raise --window to look further back",
		window.recent.limit, window.shortest.Round(time.Millisecond))
	warn(t.calls.list.unlisted, "there are too many retries to list them all; the counts are complete")
	warn(t.calls.procs.other != nil, "the procedures after the first %d share one row", maxProcedures)
	return list
}
