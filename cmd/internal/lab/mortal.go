package lab

import (
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"

	"github.com/hapax-rpc/hapax/cmd/internal/process"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// A mortal is "hapax serve --data", which can be killed and started again.
type mortal struct {
	run     *run
	address string
	flags   []string
	server  *process.Server // nil while it is down
}

// mortal starts a server with a data directory of its own.
func (r *run) mortal(flags ...string) *mortal {
	dir, err := os.MkdirTemp("", "hapax-lab-")
	r.check(err)
	m := &mortal{run: r, address: r.lastingAddress()}
	m.flags = append([]string{"--listen", m.address, "--data", dir}, flags...)
	if r.scheme == None {
		m.flags = append(m.flags, "--drc-entries", "0")
	}
	if r.scheme == Stored {
		m.flags = append(m.flags, "--drc-store")
	}
	r.atEnd(func() {
		m.kill()
		os.RemoveAll(dir)
	})
	m.start()
	return m
}

func (m *mortal) start() {
	var err error
	m.server, err = process.Serve(m.run.ctx, m.run.config.Executable, m.flags...)
	m.run.check(err)
}

func (m *mortal) kill() {
	if m.server != nil {
		m.server.Kill()
		m.server = nil
	}
}

// crash kills the server and starts it again.
func (m *mortal) crash() {
	m.kill()
	m.run.net.banner("kill -9, and a restart from the data directory")
	m.start()
}

// These ports are below the range from which systems give sockets theirs, so no
// client takes one while its server is down.
const firstLastingPort, lastingPorts = 12000, 20000

var (
	portBase   = rand.Uint32N(lastingPorts)
	portsTaken atomic.Uint32
)

func (r *run) lastingAddress() string {
	for tries := 1; ; tries++ {
		address := fmt.Sprint("127.0.0.1:", firstLastingPort+(portBase+portsTaken.Add(1))%lastingPorts)
		listener, socket, err := oncrpc.Listen(address)
		if err == nil {
			listener.Close()
			socket.Close()
			return address
		}
		if tries == 100 {
			r.check(err)
		}
	}
}
