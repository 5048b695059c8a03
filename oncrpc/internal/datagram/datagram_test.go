package datagram

import (
	"bytes"
	"errors"
	"net"
	"runtime"
	"testing"
	"time"
)

// A wrapped socket hides its descriptor, and so takes the portable path.
type wrapped struct{ net.PacketConn }

func open(t *testing.T, wrap bool) (net.PacketConn, Socket) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(30 * time.Second))
	if wrap {
		conn = wrapped{conn}
	}
	socket, err := New(conn, true)
	if err != nil {
		t.Fatal(err)
	}
	return conn, socket
}

// The batch has a run too long for one segmented send, runs of other sizes, and
// in its middle a message that cannot be sent.
func TestABatchArrivesAsItsDatagrams(t *testing.T) {
	t.Run("fast", func(t *testing.T) { testBatch(t, false) })
	t.Run("portable", func(t *testing.T) { testBatch(t, true) })
}

func testBatch(t *testing.T, wrap bool) {
	from, sender := open(t, wrap)
	to, receiver := open(t, wrap)
	w := sender.NewWriter()
	var want [][]byte
	for i := range 100 {
		if i == 80 {
			w.Add(Message{Data: make([]byte, MaxSize+1), Peer: AddrPort(to.LocalAddr())})
		}
		size := 20
		if i >= 70 {
			size = []int{0, 8, 1500}[i/4%3]
		}
		want = append(want, bytes.Repeat([]byte{byte(i)}, size))
		w.Add(Message{Data: want[i], Peer: AddrPort(to.LocalAddr())})
	}
	if first, second := w.Flush(), w.Flush(); first == nil || second != nil {
		t.Errorf("flushing gave %v, then %v", first, second)
	}

	r := receiver.NewReader()
	largest := 0
	for len(want) > 0 {
		r.Wait()
		batch, err := r.Batch()
		if err != nil {
			t.Fatal(err)
		}
		largest = max(largest, len(batch))
		for _, m := range batch {
			if !bytes.Equal(m.Data, want[0]) || m.Peer != AddrPort(from.LocalAddr()) || m.Local != AddrPort(to.LocalAddr()) {
				t.Fatalf("got %v, want %v", m, want[0])
			}
			want = want[1:]
		}
	}
	if receiver.Batched() && largest <= 2 {
		t.Errorf("the batches did not grow beyond %d", largest)
	}

	to.Close()
	r.Wait()
	if _, err := r.Batch(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a closed socket gave %v", err)
	}
}

func TestAWriterReusesItsMemory(t *testing.T) {
	conn, socket := open(t, false)
	w := socket.NewWriter()
	m := Message{Data: make([]byte, 60_000), Peer: AddrPort(conn.LocalAddr())}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range 100 {
		w.Add(m)
		w.Flush()
	}
	runtime.ReadMemStats(&after)
	if taken := after.TotalAlloc - before.TotalAlloc; taken > 1<<20 {
		t.Errorf("it took %d bytes", taken)
	}
}

func TestAnyConnCarriesDatagrams(t *testing.T) {
	socket, _ := open(t, false)
	if PacketConn(socket.(net.Conn)) != socket {
		t.Error("a UDP socket was wrapped, and so loses its batches")
	}
	near, far := net.Pipe()
	defer near.Close()
	go PacketConn(far).WriteTo([]byte("call"), nil)
	if n, _, err := PacketConn(near).ReadFrom(make([]byte, 10)); n != 4 || err != nil {
		t.Errorf("read %d bytes, %v", n, err)
	}
}
