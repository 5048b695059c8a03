package main

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

// TestMain lets the tests run their own binary as the bank, which they can then kill.
func TestMain(m *testing.M) {
	switch os.Getenv("BANK_TEST_ROLE") {
	case "bank":
		main()
	case "doomed":
		serveUntilFirstCommit(os.Args[1], os.Args[2])
	default:
		m.Run()
	}
}

func command(t *testing.T, role string, args ...string) *exec.Cmd {
	cmd := testenv.Command(t, os.Args[0], args...)
	cmd.Env = append(os.Environ(), "BANK_TEST_ROLE="+role, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func startBank(t *testing.T, address, source string) *testenv.Process {
	p := testenv.Start(t, command(t, "bank", "serve", "-listen", address, "-db", source))
	p.Await("listening on")
	return p
}

// expect runs the bank's client, and checks its exit status and that it prints some text.
func expect(t *testing.T, address, line string, status int, want string) {
	t.Helper()
	words := strings.Fields(line)
	args := append([]string{words[0], "-server", address}, words[1:]...)
	if got := testenv.Exits(t, status, command(t, "bank", args...)); !strings.Contains(got, want) {
		t.Errorf("bank %s: got %q, want %q", line, got, want)
	}
}

func TestCommands(t *testing.T) {
	address := testenv.LastingAddress(t)
	expect(t, address, "deposit ann 1", 2, "not sent")
	server := startBank(t, address, filepath.Join(t.TempDir(), "my bank?.db"))
	expect(t, address, "deposit ann 100", 0, "entry 1\n")
	expect(t, address, "transfer -udp ann bob 30", 0, "entry 2\n")
	expect(t, address, "transfer ann bob 71", 1, "BANK_NO_FUNDS")
	expect(t, address, "transfer ann bob -1", 1, "BANK_BAD_AMOUNT")
	expect(t, address, "deposit ann -1", 1, "BANK_BAD_AMOUNT")
	expect(t, address, "transfer ann bob", 2, "usage")
	expect(t, address, "deposit", 2, "usage")
	testenv.Exits(t, 2, command(t, "bank", "serve", "-listen", "127.0.0.1:0", "-db", filepath.Join(t.TempDir(), "db"), "other.db"))
	expect(t, address, "balance ann", 0, "70\n")
	expect(t, address, "balance nobody", 0, "0\n")
	if status := server.End(syscall.SIGTERM); status != 0 {
		t.Errorf("the server exits with %d:\n%s", status, server.Output())
	}
}

func TestADepositThatIsInterruptedAsItRunsExits3(t *testing.T) {
	running := make(chan struct{})
	var server oncrpc.Server
	guard := once.NewGuard(&server, new(once.MemoryStore), once.Config{})
	defer guard.Close()
	guard.Handle(BANK_PROG, BANK_V1, oncrpc.HandlerFunc(func(context.Context, *oncrpc.Call) error {
		running <- struct{}{}
		<-running
		return nil
	}), BANK_DEPOSIT)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	go server.Serve(listener)
	defer server.Close()

	client := testenv.Start(t, command(t, "bank", "deposit", "-server", listener.Addr().String(), "ann", "1"))
	<-running
	status := client.End(syscall.SIGINT)
	running <- struct{}{}
	if status != 3 {
		t.Errorf("the client exits with %d:\n%s", status, client.Output())
	}
}

// A doomedStore kills its process after a commit, before the reply can be sent.
type doomedStore struct{ once.Store }

func (s doomedStore) Update(ctx context.Context, id once.ID, run func(context.Context, *once.Record) (once.Change, error)) error {
	if err := s.Store.Update(ctx, id, run); err != nil {
		return err
	}
	syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

func serveUntilFirstCommit(address, source string) {
	db, store, err := openDatabase(context.Background(), source)
	if err != nil {
		panic(err)
	}
	var server oncrpc.Server
	once.NewGuard(&server, doomedStore{store}, once.Config{}).Handle(BANK_PROG, BANK_V1, NewBankV1Handler(bank{db}), BANK_TRANSFER)
	_, udp, err := oncrpc.Listen(address)
	if err != nil {
		panic(err)
	}
	panic(server.ServePacket(udp))
}

func buildCClient(t *testing.T) string {
	testenv.File(t, "/usr/include/tirpc/rpc/rpc.h")
	dir := t.TempDir()
	for _, name := range []string{"bank.x", "testdata/client.c"} {
		text, err := os.ReadFile(name)
		testenv.Check(t, err)
		testenv.Check(t, os.WriteFile(filepath.Join(dir, filepath.Base(name)), text, 0o666))
	}
	for _, step := range []*exec.Cmd{
		testenv.Command(t, "rpcgen", "bank.x"),
		testenv.Command(t, "cc", "-I/usr/include/tirpc", "-o", "client", "client.c", "bank_clnt.c", "bank_xdr.c", "-ltirpc"),
	} {
		step.Dir = dir
		testenv.Exits(t, 0, step)
	}
	return filepath.Join(dir, "client")
}

func TestCClientIsDebitedOnceAcrossAKill(t *testing.T) {
	client := buildCClient(t)
	address := testenv.LastingAddress(t)
	source := filepath.Join(t.TempDir(), "bank.db")
	server := startBank(t, address, source)
	expect(t, address, "deposit ann 100", 0, "entry 1\n")
	server.End(syscall.SIGTERM)

	// The proxy has no rules. It hides the closed port, at which libtirpc would give up.
	proxy, err := fault.Listen("127.0.0.1:0", address, fault.Config{})
	testenv.Check(t, err)
	defer proxy.Close()
	_, port, _ := net.SplitHostPort(proxy.Addr().String())

	doomed := testenv.Start(t, command(t, "doomed", address, source))
	transfer := testenv.Start(t, testenv.Command(t, client, port, "ann", "bob", "30"))
	if status := doomed.Wait(); status != -1 {
		t.Fatalf("the server was not killed, but exits with %d:\n%s", status, doomed.Output())
	}
	if entries := readBooks(t, source); len(entries["from C"]) != 1 || transfer.Output() != "" {
		t.Fatalf("the kill did not fall between commit and reply: the books have %v, and the client says %q", entries, transfer.Output())
	}

	startBank(t, address, source)
	if status := transfer.Wait(); status != 0 || transfer.Output() != "entry 2\n" {
		t.Errorf("the client exits with %d and says %q, want the first receipt", status, transfer.Output())
	}
	expect(t, address, "balance ann", 0, "70\n")
}
