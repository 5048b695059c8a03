//go:build !portable

package poll

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// The build tag noring runs the same test without io_uring.
func TestABatchGivesEachStreamItsOwnOutcome(t *testing.T) {
	l, err := net.Listen("unix", "@"+fmt.Sprintf("poll-test-%p", t))
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	var near, far [MaxBatch]net.Conn
	for i := range near {
		near[i], err = net.Dial("unix", l.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		far[i], err = l.Accept()
		if err != nil {
			t.Fatal(err)
		}
		defer near[i].Close()
		defer far[i].Close()
	}
	const silent, hungUp, closed = 1, 2, 3
	far[hungUp].Close()
	var b Batcher
	defer b.Close()
	streams := func(conns []net.Conn) (all []*Stream) {
		for _, conn := range conns {
			all = append(all, NewStream(conn))
		}
		return all
	}
	readers, writers := streams(near[:]), streams(far[:])
	near[closed].Close()

	for round := range 5 { // so that the ring wraps around
		var reads, writes []Transfer
		for i := range MaxBatch {
			reads = append(reads, Transfer{Stream: readers[i], Buf: make([]byte, 100)})
			if i != silent {
				writes = append(writes, Transfer{Stream: writers[i], Buf: fmt.Append(nil, round, i)})
			}
		}
		b.Write(writes)
		b.Read(reads)
		for i, r := range reads {
			ok := r.Err == nil && string(r.Buf[:r.N]) == fmt.Sprint(round, i)
			switch i {
			case silent:
				ok = r.N == 0 && r.Err == nil
			case hungUp:
				ok = r.Err == io.EOF && writes[i-1].Err != nil
			case closed:
				ok = r.Err != nil && writes[i-1].Err != nil
			}
			if b.ring != nil && r.done == (i == closed) {
				t.Errorf("round %d, stream %d: the ring made the read: %v", round, i, r.done)
			}
			if !ok {
				t.Errorf("round %d, stream %d: read %q, %v", round, i, r.Buf[:r.N], r.Err)
			}
		}
	}
	t.Logf("io_uring was used: %v", b.ring != nil)

	for _, batcher := range []*Batcher{&b, new(Batcher)} {
		batcher.Close()
		batcher.Read(slices.Repeat([]Transfer{{Stream: readers[silent], Buf: make([]byte, 1)}}, minRing))
	}
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); target == "anon_inode:[io_uring]" {
			t.Error("a ring is open after Close")
		}
	}
}
