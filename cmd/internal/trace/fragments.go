package trace

import (
	"bytes"
	"container/list"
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
type fragments struct {
	partial   map[datagramID]*list.Element
	byAge     list.List // of *datagram
	bytes     int
	abandoned int
}

type datagramID struct {
	hosts    gopacket.Flow
	id       uint32
	protocol layers.IPProtocol
}

type datagram struct {
	id    datagramID
	began int64
	bytes int
	v4    *ip4defrag.IPv4Defragmenter
	v6    *ip6defrag.IPv6Defragmenter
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
	whole, _ := d.v4.DefragIPv4(&kept) // after fragments that contradict each other, it starts afresh
	if whole == nil {
		return nil
	}
	f.forget(d)
	return whole.Payload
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
	whole := d.v6.DefragIPv6(ip, &kept)
	if whole == nil {
		return nil
	}
	f.forget(d)
	return whole.Payload
}

// charge makes room for a fragment of the given size, and returns its datagram.
func (f *fragments) charge(id datagramID, size int, now int64) *datagram {
	for f.byAge.Len() > 0 {
		oldest := f.byAge.Front().Value.(*datagram)
		if f.bytes <= maxFragmentBytes && now-oldest.began <= int64(fragmentLifetime) {
			break
		}
		f.forget(oldest)
		f.abandoned++
	}
	if f.partial == nil {
		f.partial = map[datagramID]*list.Element{}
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
	f.byAge.Remove(f.partial[d.id])
	delete(f.partial, d.id)
	f.bytes -= d.bytes
}

// incomplete counts the datagrams that lack a fragment.
func (f *fragments) incomplete() int { return f.abandoned + len(f.partial) }
