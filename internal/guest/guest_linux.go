package guest

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// The two ends of the link. The guest knows them as host.test and guest.test.
const (
	HostIP = "10.0.2.100"
	IP     = "10.0.2.15"
)

// What [Guest.ServeNFS] serves.
const (
	Export       = "/export"
	NFSAddress   = IP + ":2049"
	MountAddress = IP + ":20048"
)

const shellAddress = IP + ":2323"

// A Config adds to the guest, which always has busybox, mount.nfs, rpcbind, and
// the kernel's NFSv3 client and NFS server.
type Config struct {
	// Modules are loaded at boot, with those that they depend on.
	Modules []string

	// Programs go into /usr/sbin, with their shared libraries. Each is a path on
	// this machine, or the name of a program that is installed here.
	Programs []string

	// Files maps absolute paths in the guest to contents, and may replace /etc/hosts
	// and the like. Every file may be executed.
	Files map[string][]byte
}

// A Guest is a running kernel. Its Output is the console's.
type Guest struct{ *testenv.Process }

// Isolate is [testenv.Isolate] for a test that calls [Boot]. It first fetches the
// guest's packages, since the namespace has no way to them.
func Isolate(t *testing.T) bool {
	t.Helper()
	testenv.Tool(t, "qemu-system-x86_64")
	testenv.File(t, "/dev/net/tun")
	unpacked(t)
	return testenv.Isolate(t)
}

// Boot starts the test's one guest, and returns when it takes commands. From
// then on the test may listen on [HostIP].
func Boot(t testing.TB, config Config) *Guest {
	t.Helper()
	testenv.MustBeIsolated(t)
	config.Modules = slices.Concat([]string{"virtio_pci", "virtio_net", "nfsv3", "nfsd"}, config.Modules)
	kernel, initrd := build(t, config)

	testenv.Run(t, "ip", "tuntap", "add", "dev", "guest", "mode", "tap")
	testenv.Run(t, "ip", "address", "add", HostIP+"/24", "dev", "guest")
	testenv.Run(t, "ip", "link", "set", "dev", "guest", "up")
	// no_timer_check, because on a busy host the emulated timer fails the kernel's test of it.
	options := "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check -- " + IP + " " + strings.Join(config.Modules, " ")
	g := &Guest{testenv.Start(t, testenv.Command(t, "qemu-system-x86_64",
		"-accel", "tcg", "-m", "256", "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-kernel", kernel, "-initrd", initrd, "-append", options,
		"-netdev", "tap,id=link,ifname=guest,script=no,downscript=no", "-device", "virtio-net-pci,netdev=link,romfile="))}
	g.Await("the guest is up")
	g.Until("its shell", func() bool {
		conn, err := net.DialTimeout("tcp", shellAddress, testenv.Patience)
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
	return g
}

// Try runs a shell script in the guest, up to its first failing command. It returns
// what the script printed, and whether it succeeded. A program that is to stay in
// the background must send its output elsewhere.
func (g *Guest) Try(t testing.TB, script string) (output string, ok bool) {
	t.Helper()
	conn, err := net.DialTimeout("tcp", shellAddress, testenv.Patience)
	testenv.Check(t, err)
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(2 * testenv.Patience))
	const marker = "\nthe script's status: "
	fmt.Fprintf(conn, "(set -e\n%s\n) </dev/null 2>&1; echo \"%s$?\"; exit\n", script, marker)
	text, err := io.ReadAll(conn)
	output, status, ended := strings.Cut(string(text), marker)
	if !ended {
		t.Fatalf("in the guest: %s\ndid not end (%v):\n%s\nconsole:\n%s", script, err, output, g.Output())
	}
	return output, status == "0\n"
}

// Run is [Guest.Try] for a script that must succeed.
func (g *Guest) Run(t testing.TB, script string) string {
	t.Helper()
	output, ok := g.Try(t, script)
	if !ok {
		t.Fatalf("in the guest: %s\nfailed:\n%s\nconsole:\n%s", script, output, g.Output())
	}
	return output
}

// ServeNFS starts rpcbind and the kernel's NFSv3 server, on TCP and UDP, with an
// empty [Export] that takes AUTH_SYS and Kerberos from any port.
func (g *Guest) ServeNFS(t testing.TB) {
	t.Helper()
	g.Run(t, `
		mkdir -p /export /run/rpcbind
		mount -t tmpfs -o mode=1777 tmpfs /export
		mount -t nfsd nfsd /proc/fs/nfsd
		touch /var/lib/nfs/etab /var/lib/nfs/rmtab
		rpcbind
		exportfs -i -o rw,insecure,no_root_squash,no_subtree_check,fsid=1,sec=sys:krb5:krb5i:krb5p '*:/export'
		rpc.mountd -N 4 -p 20048
		rpc.nfsd -N 4 --udp 4`)
}
