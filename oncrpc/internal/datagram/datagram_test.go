package datagram

import (
	"bytes"
	"net"
	"testing"
	"time"
)

func open(t *testing.T) (net.PacketConn, Socket) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(30 * time.Second))
	socket, err := New(conn, true)
	if err != nil {
		t.Fatal(err)
	}
	return conn, socket
}

// The batch has a run too long for one segmented send, runs of other sizes, and
// in its middle a message that cannot be sent.
func TestABatchArrivesAsItsDatagrams(t *testing.T) {
	from, sender := open(t)
	to, receiver := open(t)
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

	for r := receiver.NewReader(); len(want) > 0; {
		r.Wait()
		batch, err := r.Batch()
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range batch {
			if !bytes.Equal(m.Data, want[0]) || m.Peer != AddrPort(from.LocalAddr()) || m.Local != AddrPort(to.LocalAddr()) {
				t.Fatalf("got %v, want %v", m, want[0])
			}
			want = want[1:]
		}
	}
}
