package main

import (
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/guest"
	"github.com/hapax-rpc/hapax/internal/realm"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
	"github.com/hapax-rpc/hapax/oncrpc/gss"
)

func TestLongLinuxMountsWithKerberos(t *testing.T) {
	testenv.Long(t)
	if !guest.Isolate(t) {
		return
	}
	r := realm.StartForGuest(t)
	r.Add("nfs/host.test", "server")
	r.Add("nfs/guest.test", "guest")
	keytab, err := os.ReadFile(r.Keytab("guest"))
	testenv.Check(t, err)
	linux := guest.Boot(t, guest.Config{
		Modules:  []string{"rpcsec_gss_krb5", "cts", "ecb"},
		Programs: []string{"rpc.gssd"},
		Files:    map[string][]byte{"/sample": sample(), "/etc/krb5.keytab": keytab, "/etc/krb5.conf": []byte(realm.Config(guest.HostIP))},
	})
	linux.Run(t, `
		mount -t rpc_pipefs none /var/lib/nfs/rpc_pipefs
		rpc.gssd -U 100 -p /var/lib/nfs/rpc_pipefs >/dev/console 2>&1`)

	kerberos, err := gss.NewServer(gss.ServerConfig{Keytab: r.Keytab("server")})
	testenv.Check(t, err)
	mount := func(address, security string) string {
		_, port, _ := net.SplitHostPort(address)
		return fmt.Sprintf("mount.nfs host.test:/ /mnt -o vers=3,proto=tcp,port=%s,mountport=%[1]s,mountproto=tcp,nolock,noacl,timeo=10,retry=0,sec=%s", port, security)
	}
	// rpc.gssd waits 25 s for a reply that is dropped, so two are lost with their connection instead.
	for security, loss := range map[string]fault.Action{"krb5": fault.Reset, "krb5i": fault.Reset, "krb5p": fault.Drop} {
		t.Run(security, func(t *testing.T) {
			address := realm.Lossy(t, guest.HostIP, serve(t, newServer(true, kerberos)), loss, MKDIR)
			if printed, ok := linux.Try(t, mount(address, "sys")); ok || !strings.Contains(printed, "denied") {
				t.Fatalf("mounting with sec=sys printed %q", printed)
			}
			linux.Run(t, mount(address, security))
			defer linux.Run(t, "umount /mnt")
			got := linux.Run(t, `
				mkdir /mnt/d
				cp /sample /mnt/d/a
				echo 3 >/proc/sys/vm/drop_caches
				sha256sum </mnt/d/a
				grep -o 'sec=[a-z0-9]*' /proc/mounts`)
			if want := fmt.Sprintf("%x  -\nsec=%s\n", sha256.Sum256(sample()), security); got != want {
				t.Errorf("got:\n%swant:\n%s", got, want)
			}
		})
	}
}
