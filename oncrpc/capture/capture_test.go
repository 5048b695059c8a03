package capture

// The tests that read a capture back with trace and tshark are in cmd/internal/capturetest.

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func callOnUnix(conn uint64) *oncrpc.Exchange {
	return &oncrpc.Exchange{Peer: oncrpc.Peer{Transport: oncrpc.Unix, Conn: conn}, Received: time.Now(), Call: []byte("call")}
}

func TestUnixConnectionsHavePortsOfTheirOwnAndEndLast(t *testing.T) {
	var out bytes.Buffer
	w := New(&out, 0, nil)
	began := time.Now().Round(0)
	w.Observe(callOnUnix(1))
	w.Observe(callOnUnix(2))
	w.Close()

	r, err := pcapgo.NewNgReader(&out, pcapgo.DefaultNgReaderOptions)
	testenv.Check(t, err)
	var ports []layers.TCPPort
	for packet := range gopacket.NewPacketSource(r, layers.LayerTypeIPv4).Packets() {
		if at := packet.Metadata().Timestamp; at.Sub(began).Abs() > time.Hour {
			t.Errorf("a packet has the time %v", at)
		}
		if tcp, ok := packet.TransportLayer().(*layers.TCP); ok && tcp.PSH {
			ports = append(ports, tcp.SrcPort)
		}
	}
	if !slices.Equal(ports, []layers.TCPPort{1025, 1026}) {
		t.Errorf("the calls came from the ports %v", ports)
	}
}

// A smallDisk takes so many bytes, and then fails.
type smallDisk struct {
	file *os.File
	free int
}

func (d *smallDisk) Write(b []byte) (int, error) {
	n, err := d.file.Write(b[:min(len(b), d.free)])
	d.free -= n
	if n < len(b) {
		err = errors.New("disk full")
	}
	return n, err
}

func TestAFullDiskLeavesWholeBlocksAndNothingQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "test.pcapng")
		own, err := os.Create(path)
		testenv.Check(t, err)
		f := newFile(&smallDisk{own, 1001}, 0)
		f.own = own
		w := start(f, nil)
		for range 20 {
			w.Observe(callOnUnix(1))
			time.Sleep(time.Second)
		}
		synctest.Wait()
		if len(w.queue) > 0 {
			t.Errorf("%d messages wait for an output that has failed", len(w.queue))
		}
		w.Close()
		info, err := os.Stat(path)
		testenv.Check(t, err)
		if info.Size() != f.size || f.messages == 0 {
			t.Errorf("the file has %d bytes, and its %d whole messages end at %d", info.Size(), f.messages, f.size)
		}
	})
}
