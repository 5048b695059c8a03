package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/guest"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

func serve(t *testing.T, server *oncrpc.Server) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	go server.Serve(listener)
	t.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}

// sample returns bytes that take several READs and WRITEs, and end in the middle of one.
func sample() []byte {
	data := make([]byte, 2*maxTransfer+12345)
	rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func url(address, path string) string {
	host, port, _ := net.SplitHostPort(address)
	return fmt.Sprintf("nfs://%s%s?nfsport=%s&mountport=%[3]s", host, path, port)
}

// TestMain lets a test run its own binary as the server.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_SERVER") != "" {
		main()
		return
	}
	m.Run()
}

func TestLibnfsCopiesAFileThroughWhileThreeObserversWatch(t *testing.T) {
	dir := t.TempDir()
	pcap := filepath.Join(dir, "nfs.pcapng")
	cmd := testenv.Command(t, os.Args[0], "--listen", "127.0.0.1:0", "--log-calls", "--capture", pcap, "--metrics", "127.0.0.1:0")
	cmd.Env = append(os.Environ(), "RUN_AS_SERVER=1")
	server := testenv.Start(t, cmd)
	printed := server.Await(`metrics at (\S+)\nlistening on (\S+)\n`)
	metricsURL, address := printed[0], printed[1]
	original, copied := filepath.Join(dir, "original"), filepath.Join(dir, "copy")
	testenv.Check(t, os.WriteFile(original, sample(), 0o666))

	testenv.Run(t, "nfs-cp", original, url(address, "/./file"))
	testenv.Run(t, "nfs-cp", url(address, "/./file"), copied)
	got, err := os.ReadFile(copied)
	testenv.Check(t, err)
	if !bytes.Equal(got, sample()) {
		t.Errorf("the copy of %d bytes differs, and has %d", len(sample()), len(got))
	}
	if listing := testenv.Run(t, "nfs-ls", url(address, "/")); !strings.HasSuffix(listing, fmt.Sprintf(" %d file\n", len(got))) {
		t.Errorf("nfs-ls gave:\n%s", listing)
	}

	response, err := http.Get(metricsURL)
	testenv.Check(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	testenv.Check(t, err)
	if status := server.End(syscall.SIGINT); status != 0 {
		t.Errorf("exit status %d", status)
	}
	_, port, _ := net.SplitHostPort(address)
	created := testenv.Run(t, "tshark", "-r", pcap, "-d", "tcp.port=="+port+",rpc", "-Y", "nfs.procedure_v3 == 8",
		"-T", "fields", "-e", "nfs.name", "-e", "frame.comment")
	for _, seen := range [][2]string{
		{string(page), `hapax_calls_total{outcome="executed",procedure="CREATE",status="SUCCESS"} 1`},
		{server.Output(), "procedure=MNT status=SUCCESS outcome=executed"},
		{created, "file\texecuted\n"},
	} {
		if !strings.Contains(seen[0], seen[1]) {
			t.Errorf("no %q in:\n%s", seen[1], seen[0])
		}
	}
}

func TestMkdirSucceedsAfterALostReply(t *testing.T) {
	proxy, err := fault.Listen("127.0.0.1:0", serve(t, newServer(true, nil)), fault.Config{
		Rules: fault.MustParseRules("drop reply prog=100003 proc=9 first=1"),
	})
	testenv.Check(t, err)
	defer proxy.Close()
	dialer := oncrpc.Dialer{Resend: oncrpc.ResendTimer, Retransmit: 10 * time.Millisecond}
	rpc := dialer.NewClient("tcp", proxy.Addr().String())
	defer rpc.Close()

	mounted, err := NewMountV3Client(rpc).Mnt(t.Context(), "/")
	testenv.Check(t, err)
	made, err := NewNFSV3Client(rpc).Mkdir(t.Context(), MkdirArgs{Place: Place{Dir: mounted.OK.Root, Name: "dir"}})
	if err != nil || made.Status != NFS3_OK {
		t.Errorf("got %v, %v", made.Status, err)
	}
}

func TestLongLinuxMounts(t *testing.T) {
	testenv.Long(t)
	if !guest.Isolate(t) {
		return
	}
	linux := guest.Boot(t, guest.Config{Files: map[string][]byte{"/sample": sample()}})

	// mount puts a server at /mnt, behind a proxy that loses the first reply to
	// MKDIR. It returns the number of MKDIR calls that the kernel has sent.
	mount := func(t *testing.T, cached bool) *atomic.Int32 {
		mkdirs := new(atomic.Int32)
		proxy, err := fault.Listen(guest.HostIP+":0", serve(t, newServer(cached, nil)), fault.Config{
			Rules: fault.MustParseRules("drop reply prog=100003 proc=9 first=1"),
			Script: func(m fault.Message) []fault.Fault {
				if !m.Reply && m.Proc == (oncrpc.Proc{Program: NFS_PROGRAM, Version: NFS_V3, Procedure: MKDIR}) {
					mkdirs.Add(1)
				}
				return nil
			},
		})
		testenv.Check(t, err)
		t.Cleanup(func() { proxy.Close() })
		port := proxy.Addr().(*net.TCPAddr).Port
		linux.Run(t, fmt.Sprintf("mount.nfs host.test:/ /mnt -o vers=3,proto=tcp,port=%d,mountport=%[1]d,mountproto=tcp,nolock,timeo=10,retry=0", port))
		t.Cleanup(func() { linux.Run(t, "umount /mnt") })
		return mkdirs
	}

	t.Run("with the cache, a lost reply goes unnoticed", func(t *testing.T) {
		mkdirs := mount(t, true)
		linux.Run(t, "mkdir /mnt/d")
		if mkdirs.Load() < 2 {
			t.Error("the kernel did not send MKDIR again")
		}
		got := linux.Run(t, `
			cd /mnt
			cp /sample d/a
			mv d/a b
			chmod 600 b
			for i in $(seq 200); do : >d/a-name-that-fills-more-than-a-page-$i; done
			echo 3 >/proc/sys/vm/drop_caches
			sha256sum b
			stat -c %a b
			ls d | wc -l
			rm -r d
			echo short >b
			ls
			cat b`)
		if want := fmt.Sprintf("%x  b\n600\n200\nb\nshort\n", sha256.Sum256(sample())); got != want {
			t.Errorf("got:\n%swant:\n%s", got, want)
		}
	})
	t.Run("without it, mkdir fails though it made the directory", func(t *testing.T) {
		mount(t, false)
		if got, ok := linux.Try(t, "mkdir /mnt/d"); ok || !strings.Contains(got, "File exists") {
			t.Errorf("mkdir printed %q", got)
		}
		linux.Run(t, "test -d /mnt/d")
	})
}
