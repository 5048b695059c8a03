package lua

import (
	"cmp"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// A port that Wireshark gives to another protocol, unless the dissector claims it.
const testPort = 502

const testProgram = 0xf0000001

func words(values ...uint32) []byte {
	b, _ := binary.Append(nil, binary.BigEndian, values)
	return b
}

func call(xid, procedure uint32, args ...uint32) []byte {
	return callTo(xid, testProgram, 1, procedure, args...)
}

func callTo(xid, program, version, procedure uint32, args ...uint32) []byte {
	return append(words(xid, 0, 2, program, version, procedure, 0, 0, 0, 0), words(args...)...)
}

func reply(xid uint32, results ...uint32) []byte {
	return append(words(xid, 1, 0, 0, 0, 0), words(results...)...)
}

// A payload travels in one frame.
type payload struct {
	tcp, back bool
	port      uint16 // the server's, if not testPort
	data      []byte
}

type transport interface {
	gopacket.SerializableLayer
	SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
}

func writeCapture(t *testing.T, payloads ...payload) string {
	path := filepath.Join(t.TempDir(), "test.pcap")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	w := pcapgo.NewWriter(file)
	w.WriteFileHeader(1<<16, layers.LinkTypeRaw)
	seq := map[bool]uint32{false: 1, true: 1}
	for i, p := range payloads {
		ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: []byte{127, 0, 0, 1}, DstIP: []byte{127, 0, 0, 1}}
		port := map[bool]uint16{false: 50001, true: cmp.Or(p.port, testPort)}
		var header transport = &layers.UDP{SrcPort: layers.UDPPort(port[p.back]), DstPort: layers.UDPPort(port[!p.back])}
		if p.tcp {
			ip.Protocol = layers.IPProtocolTCP
			header = &layers.TCP{
				SrcPort: layers.TCPPort(port[p.back]), DstPort: layers.TCPPort(port[!p.back]),
				Seq: seq[p.back], Ack: seq[!p.back], ACK: true, Window: 65535,
			}
			seq[p.back] += uint32(len(p.data))
		}
		header.SetNetworkLayerForChecksum(ip)
		frame := gopacket.NewSerializeBuffer()
		gopacket.SerializeLayers(frame, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, header, gopacket.Payload(p.data))
		size := len(frame.Bytes())
		if err := w.WritePacket(gopacket.CaptureInfo{Timestamp: time.Unix(int64(i), 0), Length: size, CaptureLength: size}, frame.Bytes()); err != nil {
			t.Fatal(err)
		}
	}
	return path
}
