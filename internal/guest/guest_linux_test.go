package guest

import (
	"net"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
)

func TestLongGuestServesNFSAndHasWhatWasAdded(t *testing.T) {
	testenv.Long(t)
	if !Isolate(t) {
		return
	}
	g := Boot(t, Config{
		Modules:  []string{"rpcsec_gss_krb5", "cts", "ecb"},
		Programs: []string{"rpc.gssd"},
		Files:    map[string][]byte{"/etc/added/file": []byte("added")},
	})
	if got := g.Run(t, "grep -q rpcsec_gss_krb5 /proc/modules; rpc.gssd -h 2>&1 | grep -qi usage; cat /etc/added/file"); got != "added" {
		t.Errorf("the file holds %q", got)
	}
	if got, ok := g.Try(t, "false; echo went on"); ok || got != "" {
		t.Errorf("a failing script gave %q, %v", got, ok)
	}

	g.ServeNFS(t)
	for _, network := range []string{"tcp", "udp"} {
		client, err := oncrpc.Dial(t.Context(), network, NFSAddress)
		testenv.Check(t, err)
		defer client.Close()
		testenv.Check(t, client.Call(t.Context(), oncrpc.Proc{Program: 100003, Version: 3}, nil, nil))
	}
	_, mountPort, _ := net.SplitHostPort(MountAddress)
	testenv.Run(t, "nfs-cp", "/etc/rpc", "nfs://"+IP+Export+"/rpc?mountport="+mountPort)
	g.Run(t, "cmp /etc/rpc /export/rpc")
}
