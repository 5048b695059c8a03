//go:build !portable

package poll

import (
	"net"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

func connect(t *testing.T) (near, far net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	defer l.Close()
	near, err = net.Dial("tcp", l.Addr().String())
	testenv.Check(t, err)
	far, err = l.Accept()
	testenv.Check(t, err)
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func TestAPausedStreamsInputWaits(t *testing.T) {
	near, far := connect(t)
	set, err := NewSet()
	testenv.Check(t, err)
	defer set.Close()
	stream := NewStream(near)
	testenv.Check(t, set.Add(stream, 7))
	far.Write([]byte("call"))
	for !set.Try() {
		testenv.Check(t, set.Wait())
	}
	set.Pause(stream, 7)
	if set.Try() {
		t.Error("a paused stream is ready")
	}
	set.Resume(stream, 7)
	if !set.Try() || set.Ready()[0] != 7 {
		t.Errorf("after Resume, %v are ready", set.Ready())
	}
}

func TestAnIdlePeerIsNotSilent(t *testing.T) {
	near, _ := connect(t)
	time.Sleep(20 * time.Millisecond) // a few ticks of the kernel's clock
	if silence, pending := Silence(near.(*net.TCPConn)); silence != 0 || pending {
		t.Errorf("got %v, %v", silence, pending)
	}
}
