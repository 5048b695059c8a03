// Package trace reads packet captures and tells which RPC calls were retried,
// why, and whether that did harm.
//
// It reads in one pass, and everything that it keeps has a limit. A frame goes this way:
//
//  1. source.go reads it, and merge.go orders the frames of several files.
//  2. packet.go takes its headers off, and echoes.go drops it if it was seen before.
//  3. On TCP, stream.go orders segments and records.go cuts them into messages.
//  4. request.go reads a message, through RPCSEC_GSS and the envelope of package once.
//  5. matcher.go pairs it with the other messages of its call, and tally.go counts it.
//     reissue.go joins the calls that have one slot.
//  6. If the call was retried, history.go judges it and listing.go notes its details.
package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
)

// retryHorizon is how late a retry is commonly sent. A shorter memory gets a warning.
const retryHorizon = 2 * time.Minute

// MaxFiles is how many files can be read as one capture.
const MaxFiles = 1000

// Options adjust Read. The zero value works.
type Options struct {
	Spec    *idl.Spec // names and decodes its programs
	Window  int       // calls remembered; 0 means DefaultWindow
	Filter  Filter
	Reads   []string    // procedures that change nothing, by name or number
	Changes []string    // procedures that change something
	Each    func(*Line) // if not nil, gets each message
}

// GCPercent suits Read, whose heap is nearly all in use and makes little garbage.
const GCPercent = 50

// MemoryTarget returns how large the heap need ever be, for the garbage
// collector, which would otherwise let it grow to twice what is in use.
func (o Options) MemoryTarget() int64 {
	const fixed, perCall = 92 << 20, 320
	return fixed + perCall*min(int64(cmp.Or(o.Window, DefaultWindow)), 1<<40)
}

// A File is a pcap or pcapng file, which may be compressed. Its name is for messages.
type File struct {
	Name string
	io.Reader
}

type tracer struct {
	report  Report
	sources []*source
	peeler  *peeler
	conns   connections
	calls   matcher

	packets      int
	cut, foreign int // packets cut by a snap length, and of an unknown link type
	foreignLink  layers.LinkType
}

// Read reads one capture. If it breaks off after its header, the report covers
// what came before and has a warning.
func Read(r io.Reader, options Options) (*Report, error) {
	return ReadFiles([]File{{Reader: r}}, options)
}

// ReadFiles is like Read, and reads the files as one capture, in order of time.
func ReadFiles(files []File, options Options) (*Report, error) {
	sources := make([]*source, len(files))
	for i, file := range files {
		s, err := openSource(file.Reader, max(readSize/len(files), leastReadSize))
		if err == nil && s.pcap != nil {
			err = checkLink(s.pcap.LinkType())
		}
		if err != nil {
			return nil, fmt.Errorf("%s%w", prefix(file.Name), err)
		}
		s.name = file.Name
		s.index = uint16(i)
		sources[i] = s
	}
	t := newTracer(sources, options)
	for s := range merged(sources) {
		t.add(&s.frame, sighting{frame: uint32(s.frames), file: s.index})
	}
	if t.foreign > 0 && t.foreign == t.packets {
		return nil, fmt.Errorf("%s%w", prefix(files[0].Name), checkLink(t.foreignLink))
	}
	return t.finish(), nil
}

func prefix(name string) string {
	if name == "" {
		return ""
	}
	return name + ": "
}

func newTracer(sources []*source, options Options) *tracer {
	t := &tracer{sources: sources, peeler: newPeeler()}
	t.calls = newMatcher(&t.report, options)
	t.peeler.fragments.giveUp = t.calls.addDatagram
	if len(sources) > 1 {
		for _, s := range sources {
			t.calls.list.files = append(t.calls.list.files, s.name)
		}
	}
	t.conns = connections{calls: &t.calls, streams: map[route]*stream{}}
	return t
}

func (t *tracer) add(f *frame, seen sighting) {
	t.report.Frames++
	list := &t.calls.list
	if list.began == 0 && (t.packets == 0 || f.at > int64(24*time.Hour)) { // a made-up capture may begin at 0
		list.began = f.at
	}
	if f.data == nil {
		return
	}
	t.packets++
	if f.missing > 0 {
		t.cut++
	}
	first, known := firstLayer(f)
	if !known {
		t.foreign++
		t.foreignLink = f.link
		return
	}
	seen.order = int64(t.report.Frames)
	seen.at = f.at
	seen.comment = list.comments.number(f.comment)
	p := packet{sighting: seen}
	switch {
	case !t.peeler.peel(first, f, &p):
	case p.tcp:
		t.conns.add(&p)
	default:
		t.conns.settle()
		t.peeler.fragments.makeWayFor(&p)
		t.calls.addDatagram(&p)
	}
}

func (t *tracer) finish() *Report {
	t.conns.closeAll()
	t.peeler.fragments.abandonAll()
	report := t.report // a copy, which does not keep the tracer alive
	report.Gaps = t.conns.gaps
	report.Echoes = t.peeler.echoes.count
	t.calls.fill(&report)
	report.Warnings = t.warnings()
	return &report
}

func checkLink(link layers.LinkType) error {
	if _, known := firstLayer(&frame{link: link}); !known {
		return fmt.Errorf("%s is not supported; use Ethernet, Linux cooked, loopback or raw IP", linkName(link))
	}
	return nil
}

func linkName(link layers.LinkType) string {
	if name := link.String(); name != "UnknownLinkType" {
		return fmt.Sprintf("link type %d (%s)", link, name)
	}
	return fmt.Sprintf("link type %d", link)
}

// warnings says in what ways the report may fall short.
func (t *tracer) warnings() []string {
	list := []string{}
	warn := func(needed bool, format string, args ...any) {
		if needed {
			list = append(list, fmt.Sprintf(format, args...))
		}
	}
	for _, s := range t.sources {
		name := "the capture"
		if len(t.sources) > 1 {
			name = s.name
		}
		truncated := errors.Is(s.end, io.ErrUnexpectedEOF)
		warn(truncated, "%s is truncated: it ends in the middle of a packet, after frame %d", name, s.frames)
		warn(!truncated && s.end != io.EOF, "%s cannot be read past frame %d: %v", name, s.frames, s.end)
		warn(s.dropped() > 0, "%s says that it left out %s", name, count(s.dropped(), "packet"))
	}
	window := &t.calls.window
	warn(t.cut > 0, "a snap length cut %s short; messages are counted if their headers show, and compared as far as they go", count(t.cut, "frame"))
	warn(t.foreign > 0, "skipped %s of %s, which is not supported", count(t.foreign, "frame"), linkName(t.foreignLink))
	warn(t.peeler.fragments.incomplete() > 0, "a fragment is missing from %s", count(t.peeler.fragments.incomplete(), "IP datagram"))
	warn(t.conns.stray > 0, "skipped bytes in %s: TLS, damage, or a message over %d MiB", count(t.conns.stray, "RPC stream"), maxRecord>>20)
	warn(t.conns.squeezed > 0, "read only the start of %s, to stay within the memory limit", count(t.conns.squeezed, "message"))
	warn(window.forgot && window.shortest < retryHorizon,
		"the window of %d calls covered as little as %v, and a later retry counts as a new call; raise --window to look further back",
		window.recent.limit, window.shortest.Round(time.Millisecond))
	warn(t.calls.list.unlisted, "there are too many retries to list them all; the counts are complete")
	warn(t.calls.procs.other != nil, "the procedures after the first %d share one row", maxProcedures)
	warn(t.calls.clients.other != nil, "the clients after the first %d share one row", maxClients)
	for _, name := range t.calls.procs.unused() {
		warn(true, "no call in the capture is to a procedure named %q", name)
	}
	return append(list, t.calls.list.misfits...)
}
