package trace

import (
	"bufio"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
)

var captureSize = flag.Int("capture-size", 1e9, "bytes in the captures of BenchmarkAgainstTshark")

// BenchmarkAgainstTshark runs both programs on a capture of NFS writes, half
// over UDP and half over TCP, from 64 clients. It compares their CPU times.
func BenchmarkAgainstTshark(b *testing.B) {
	for _, c := range []struct {
		name  string
		sizes []int // of the writes, in turn
	}{{"small", []int{16}}, {"mixed", []int{16, 256, 1024, 8192, 32768}}} {
		b.Run(c.name, func(b *testing.B) {
			hapax, tshark, path := testenv.Hapax(b), testenv.Tool(b, "tshark"), filepath.Join(b.TempDir(), "nfs.pcap")
			calls := writeLoad(b, path, c.sizes)
			for b.Loop() {
				out, ours, ourPeak := measure(b, hapax, "trace", "--json", path)
				var r Report
				if err := json.Unmarshal(out, &r); err != nil || countsOf(&r) != (counts{calls: calls, replies: calls}) {
					b.Fatalf("%+v, want %d calls and replies (%v)", countsOf(&r), calls, err)
				}
				b.Logf("%d calls in %d frames: hapax %.2f s, %.0f MiB", calls, r.Frames, ours, ourPeak)
				_, theirs, theirPeak := measure(b, tshark, "-q", "-z", "rpc,programs", "-r", path)
				b.Logf("tshark %.2f s, %.0f MiB", theirs, theirPeak)
				b.ReportMetric(theirs/ours, "x-tshark")
				b.ReportMetric(ourPeak, "peak-MiB")
			}
		})
	}
}

func measure(b *testing.B, program string, args ...string) (out []byte, cpuSeconds, peakMiB float64) {
	cmd := exec.Command(program, args...)
	out, err := cmd.Output()
	if err != nil {
		b.Fatalf("%s: %v", program, err)
	}
	state := cmd.ProcessState
	return out, (state.UserTime() + state.SystemTime()).Seconds(), float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

func writeLoad(b *testing.B, path string, sizes []int) (calls int) {
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	out := bufio.NewWriterSize(file, 1<<20)
	pcap := newPcap(out, layers.LinkTypeRaw)
	var s scene
	var clients [32]*end
	for i := range clients {
		clients[i], _ = s.connect(hostNumber(i), server, uint32(i))
	}
	for written, frames := 0, 0; written < *captureSize; calls++ {
		xid, size := uint32(calls), uint32(sizes[calls/64%len(sizes)])
		args := append(words(8, 1, 1, 0, xid, size, 2, size), strings.Repeat("x", int(size))...)
		call := encode(&wire.Call{XID: xid, Program: 100003, Version: 3, Procedure: 7, Args: args})
		reply := replyOf(xid, string(words(0, 0, 0, size, 2, 0, 0)))
		if i := calls % 64; i < len(clients) {
			clients[i].send(call)
			clients[i].peer.send(reply)
		} else {
			s.udp(hostNumber(i), server, call)
			s.udp(server, hostNumber(i), reply)
		}
		s.writeFrames(pcap, frames, nil)
		for _, p := range s.packets {
			written += 16 + len(p)
		}
		frames, s.packets = frames+len(s.packets), s.packets[:0]
	}
	if err := out.Flush(); err != nil {
		b.Fatal(err)
	}
	return calls
}
