package trace

import (
	"bytes"
	"container/list"
	"encoding/binary"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/ip4defrag"
	"github.com/gopacket/gopacket/ip6defrag"
	"github.com/gopacket/gopacket/layers"
)

const (
	maxFragmentBytes = 8 << 20
	fragmentOverhead = 512

	// Receivers give up on a datagram after this long, and its id may be used again.
	fragmentLifetime = 30 * time.Second
)

// fragments puts IP datagrams together. gopacket's defragmenters have no
// bound and cannot forget a chosen datagram, so each datagram has its own.
//
// A datagram that lacks a fragment still counts if its first was captured. It is given
// up when another message with its XID passes between its ends, or when it grows old.
type fragments struct {
	partial   map[datagramID]*list.Element
	byAge     list.List // of *datagram
	bytes     int
	abandoned int
	heads     map[exchange]*datagram
	giveUp    func(*packet) // gets the first fragment of such a datagram
}

type datagramID struct {
	hosts    gopacket.Flow
	id       uint32
	protocol layers.IPProtocol
}

// An exchange is a call and its replies, whichever way they go.
type exchange struct {
	route
	xid uint32
}

func exchangeOf(p *packet) exchange {
	r := p.route
	if r.from.Compare(r.to) > 0 {
		r = r.reverse()
	}
	return exchange{r, binary.BigEndian.Uint32(p.payload)}
}

type datagram struct {
	head    *packet // its first fragment, until that is given up
	counted bool    // it was
	id      datagramID
	began   int64
	bytes   int
	v4      *ip4defrag.IPv4Defragmenter
	v6      *ip6defrag.IPv6Defragmenter
}

// add4 returns the payload of the datagram that ip completes, or nil.
func (f *fragments) add4(ip *layers.IPv4, p *packet) []byte {
	if p.missing > 0 {
		return nil
	}
	d := f.charge(datagramID{ip.NetworkFlow(), uint32(ip.Id), ip.Protocol}, len(ip.Payload), p.at)
	if d.v4 == nil {
		d.v4 = ip4defrag.NewIPv4Defragmenter()
	}
	kept := *ip // the defragmenter holds on to what it is given
	kept.Payload = bytes.Clone(ip.Payload)
	if ip.FragOffset == 0 && ip.Protocol == layers.IPProtocolUDP {
		f.keepHead(d, ip.SrcIP, ip.DstIP, kept.Payload, p)
	}
	whole, _ := d.v4.DefragIPv4(&kept) // after fragments that contradict each other, it starts afresh
	if whole == nil {
		return nil
	}
	return f.complete(d, whole.Payload)
}

// add6 returns the payload of the datagram that fragment completes, or nil.
func (f *fragments) add6(ip *layers.IPv6, fragment *layers.IPv6Fragment, p *packet) []byte {
	if p.missing > 0 {
		return nil
	}
	d := f.charge(datagramID{hosts: ip.NetworkFlow(), id: fragment.Identification}, len(fragment.Payload), p.at)
	if d.v6 == nil {
		d.v6 = ip6defrag.NewIPv6Defragmenter()
	}
	kept := *fragment
	kept.Payload = bytes.Clone(fragment.Payload)
	if fragment.FragmentOffset == 0 && fragment.NextHeader == layers.IPProtocolUDP {
		f.keepHead(d, ip.SrcIP, ip.DstIP, kept.Payload, p)
	}
	whole := d.v6.DefragIPv6(ip, &kept)
	if whole == nil {
		return nil
	}
	return f.complete(d, whole.Payload)
}

func (f *fragments) complete(d *datagram, payload []byte) []byte {
	f.forget(d)
	if d.counted {
		return nil
	}
	return payload
}

func (f *fragments) keepHead(d *datagram, src, dst, udp []byte, p *packet) {
	const udpHeaderSize = 8
	if len(udp) < udpHeaderSize+callHeadSize || d.head != nil || d.counted {
		return
	}
	from, to := addrPort(src, binary.BigEndian.Uint16(udp)), addrPort(dst, binary.BigEndian.Uint16(udp[2:]))
	head := &packet{route: route{from: from, to: to}, sighting: p.sighting, payload: udp[udpHeaderSize:], missing: 1}
	f.makeWayFor(head)
	d.head = head
	f.heads[exchangeOf(head)] = d
}

// makeWayFor gives up the unfinished datagram that p answers or repeats, if there is one.
func (f *fragments) makeWayFor(p *packet) {
	if len(f.heads) > 0 && len(p.payload) >= 4 {
		f.giveUpHead(f.heads[exchangeOf(p)])
	}
}

func (f *fragments) giveUpHead(d *datagram) {
	if d == nil || d.head == nil {
		return
	}
	head := d.head
	delete(f.heads, exchangeOf(head))
	d.head = nil
	d.counted = true
	f.giveUp(head)
}

func (f *fragments) abandon(d *datagram) {
	f.giveUpHead(d)
	f.forget(d)
	f.abandoned++
}

func (f *fragments) abandonAll() {
	for f.byAge.Len() > 0 {
		f.abandon(f.byAge.Front().Value.(*datagram))
	}
}

// charge makes space for a fragment of the given size, and returns its datagram.
func (f *fragments) charge(id datagramID, size int, now int64) *datagram {
	for f.byAge.Len() > 0 {
		oldest := f.byAge.Front().Value.(*datagram)
		if f.bytes <= maxFragmentBytes && now-oldest.began <= int64(fragmentLifetime) {
			break
		}
		f.abandon(oldest)
	}
	if f.partial == nil {
		f.partial = map[datagramID]*list.Element{}
		f.heads = map[exchange]*datagram{}
	}
	if f.partial[id] == nil {
		f.partial[id] = f.byAge.PushBack(&datagram{id: id, began: now})
	}
	d := f.partial[id].Value.(*datagram)
	d.bytes += size + fragmentOverhead
	f.bytes += size + fragmentOverhead
	return d
}

func (f *fragments) forget(d *datagram) {
	if d.head != nil {
		delete(f.heads, exchangeOf(d.head))
	}
	f.byAge.Remove(f.partial[d.id])
	delete(f.partial, d.id)
	f.bytes -= d.bytes
}

// incomplete counts the datagrams that lack a fragment.
func (f *fragments) incomplete() int { return f.abandoned + len(f.partial) }
