package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A rig is what every contest needs.
type rig struct {
	options
	dir                  string
	programs             map[string]string
	serverCore, loadCore int
}

// A round holds the turns of each contestant, by name.
type round map[string][]figures

// contestants returns the names of the servers that can run a workload here.
func (r *rig) contestants(w workload) []string {
	names := append([]string{"hapax", "before"}, w.rivals...)
	return slices.DeleteFunc(names, func(name string) bool { return r.programs[name] == "" })
}

func (r *rig) contest(ctx context.Context, w workload) ([]round, error) {
	var rounds []round
	for range r.rounds {
		turns, err := r.round(ctx, w)
		if err != nil {
			return nil, err
		}
		rounds = append(rounds, turns)
	}
	return rounds, nil
}

// round starts a fresh server for each contestant, and has them take turns in random order.
func (r *rig) round(ctx context.Context, w workload) (turns round, err error) {
	var field []*contestant
	defer func() {
		for _, c := range field {
			err = errors.Join(err, c.close())
		}
	}()
	for _, name := range r.contestants(w) {
		c := &contestant{name: name}
		field = append(field, c)
		if err := c.start(ctx, r, w); err != nil {
			return nil, c.explain(err)
		}
	}

	turns = round{}
	for range r.turns {
		for _, i := range rand.Perm(len(field)) {
			c := field[i]
			turn, err := c.takeTurn()
			if err != nil {
				return nil, c.explain(err)
			}
			turns[c.name] = append(turns[c.name], turn)
		}
	}
	return turns, nil
}

// A contestant is a server and its load generator. Between turns the server is stopped.
type contestant struct {
	name         string
	dir          string   // of its log and its data
	log          *os.File // of both processes
	server, load *process
	orders       io.Writer // a byte for each turn
	reports      *bufio.Reader
}

// start starts both processes, and warms the server up.
func (c *contestant) start(ctx context.Context, r *rig, w workload) (err error) {
	c.dir, err = os.MkdirTemp(r.dir, c.name+"-")
	if err != nil {
		return err
	}
	c.log, err = os.Create(filepath.Join(c.dir, "log"))
	if err != nil {
		return err
	}
	data := filepath.Join(c.dir, "data")
	if err := os.Mkdir(data, 0o700); err != nil {
		return err
	}
	port, err := freePort()
	if err != nil {
		return err
	}

	server := pinned(ctx, r.serverCore, r.programs[c.name], serverArgs(c.name, port, data, w))
	server.Stdout = c.log
	server.Stderr = c.log
	c.server, err = startProcess(server)
	if err != nil {
		return err
	}
	if err := c.awaitServer(w.transport, port); err != nil {
		return err
	}

	load := pinned(ctx, r.loadCore, r.programs["rpcload"], r.loadArgs(c.name, port, server.Process.Pid, w))
	load.Stderr = c.log
	c.orders, err = load.StdinPipe()
	if err != nil {
		return err
	}
	reports, err := load.StdoutPipe()
	if err != nil {
		return err
	}
	c.reports = bufio.NewReader(reports)
	c.load, err = startProcess(load)
	if err != nil {
		return err
	}
	_, err = c.awaitReport() // "ready"
	return err
}

func isHapax(name string) bool { return name == "hapax" || name == "before" }

func serverArgs(name, port, data string, w workload) []string {
	var stored []string
	if w.durable {
		stored = []string{"--data", data}
	}
	switch {
	case isHapax(name):
		return append([]string{"serve", "--listen", "127.0.0.1:" + port, "--rpcbind", "off"}, stored...)
	case name == "redis":
		args := []string{"--bind", "127.0.0.1", "--port", port, "--dir", data, "--save", ""}
		if w.durable {
			return append(args, "--appendonly", "yes", "--appendfsync", "always")
		}
		return append(args, "--appendonly", "no")
	case name == "floor-spin":
		return []string{"--spin", port}
	}
	return append(stored, port)
}

func (r *rig) loadArgs(name, port string, pid int, w workload) []string {
	warmup := min(r.warmup, 0.3) // the others have no cache to fill
	if isHapax(name) {
		warmup = r.warmup
	}
	args := strings.Fields(fmt.Sprintf(
		"--turns --port %s --server-pid %d --transport %s --sockets %d --depth %d --xids %s --seconds %g --warmup %g",
		port, pid, w.transport, w.sockets, w.depth, cmp.Or(w.xids, r.xids), r.seconds, warmup))
	if w.large {
		args = append(args, "--large")
	}
	if name == "redis" {
		return append(args, "--resp", "--op", strings.TrimPrefix(w.op, "session-"))
	}
	return append(args, "--op", w.op)
}

// freePort returns a port that is free for both TCP and UDP.
func freePort() (string, error) {
	for range 100 {
		tcp, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", err
		}
		udp, err := net.ListenPacket("udp", tcp.Addr().String())
		tcp.Close()
		if err == nil {
			udp.Close()
			return strconv.Itoa(tcp.Addr().(*net.TCPAddr).Port), nil
		}
	}
	return "", errors.New("no port is free for both UDP and TCP")
}

// awaitServer returns when the server answers a NULL call, or Redis a PING.
func (c *contestant) awaitServer(transport, port string) error {
	const lastFragment, program = 1 << 31, 0x20004B56
	ping, _ := binary.Append(nil, binary.BigEndian, [11]uint32{lastFragment | 40, 1, 0, 2, program, 1})
	if c.name == "redis" {
		ping = []byte("PING\r\n")
	} else if transport == "udp" {
		ping = ping[4:]
	}

	const patience = 30 * time.Second
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		select {
		case <-c.server.exited:
			return fmt.Errorf("the server ended: %v", c.server.cmd.ProcessState)
		case <-time.After(10 * time.Millisecond):
		}
		if answers(transport, "127.0.0.1:"+port, ping) {
			return nil
		}
	}
	return fmt.Errorf("the server did not answer within %v", patience)
}

func answers(transport, address string, ping []byte) bool {
	conn, err := net.Dial(transport, address)
	if err != nil {
		return false
	}
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(time.Second / 2))
	conn.Write(ping) // a failure shows in the read
	_, err = conn.Read(make([]byte, 512))
	return err == nil
}

func (c *contestant) takeTurn() (turn figures, err error) {
	c.server.signal(syscall.SIGCONT)
	c.orders.Write([]byte{'.'}) // a failure shows in the report
	report, err := c.awaitReport()
	if err != nil {
		return turn, err
	}
	if err := json.Unmarshal(report, &turn); err != nil {
		return turn, err
	}
	turn.PeakRSS, err = c.server.peakMiB()
	return turn, err
}

// awaitReport returns the generator's next line, and stops the server.
func (c *contestant) awaitReport() ([]byte, error) {
	line, err := c.reports.ReadBytes('\n')
	if err != nil {
		return nil, errors.New("the load failed")
	}
	c.server.signal(syscall.SIGSTOP)
	return line, nil
}

// explain adds the contestant's name and the end of its log to an error.
func (c *contestant) explain(err error) error {
	log, _ := os.ReadFile(filepath.Join(c.dir, "log"))
	return fmt.Errorf("%s: %w\n%s", c.name, err, log[max(0, len(log)-2000):])
}

func (c *contestant) close() error {
	defer os.RemoveAll(c.dir)
	defer c.log.Close()
	if err := errors.Join(c.load.end(), c.server.end()); err != nil {
		return c.explain(err)
	}
	return nil
}

// pinned returns a command that runs on one core, and does not outlive this process.
func pinned(ctx context.Context, core int, program string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "taskset", append([]string{"-c", strconv.Itoa(core), program}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd, make(chan struct{})}
	go func() {
		cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

func (p *process) signal(s syscall.Signal) { p.cmd.Process.Signal(s) }

func (p *process) peakMiB() (float64, error) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return 0, errors.New("the server ended during the run")
	}
	return rounded(kib/1024, 1), nil
}

// end asks the process to exit, if it was ever started.
func (p *process) end() error {
	if p == nil {
		return nil
	}
	p.signal(syscall.SIGTERM)
	p.signal(syscall.SIGCONT)
	select {
	case <-p.exited:
		return nil
	case <-time.After(5 * time.Second):
		p.signal(syscall.SIGKILL)
		<-p.exited
		return errors.New("it did not exit within 5 s of SIGTERM")
	}
}
