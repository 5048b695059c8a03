package realm

import (
	"bytes"
	"sync"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/internal/wire"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

const (
	flavorGSS      = 6
	initCredential = "\x00\x00\x00\x01\x00\x00\x00\x01" // version 1, RPCSEC_GSS_INIT
)

// Lossy starts a proxy on host that loses the first reply to a context's creation, in the
// given way, and drops the first to the procedure write. The test fails unless both are lost.
func Lossy(t testing.TB, host, server string, creation fault.Action, write uint32) (address string) {
	t.Helper()
	var mu sync.Mutex
	kinds, lost := map[uint32]string{}, map[string]bool{}
	actions := map[string]fault.Action{"creation": creation, "write": fault.Drop}
	script := func(m fault.Message) []fault.Fault {
		mu.Lock()
		defer mu.Unlock()
		call, _ := wire.ParseCall(m.Bytes)
		switch kind := kinds[m.XID]; {
		case m.Reply && kind != "" && !lost[kind]:
			lost[kind] = true
			return []fault.Fault{{Action: actions[kind]}}
		case call.Procedure == write:
			kinds[m.XID] = "write"
		case call.Cred.Flavor == flavorGSS && bytes.HasPrefix(call.Cred.Body, []byte(initCredential)):
			kinds[m.XID] = "creation"
		}
		return nil
	}
	proxy, err := fault.Listen(host+":0", server, fault.Config{Script: script})
	testenv.Check(t, err)
	t.Cleanup(func() {
		proxy.Close()
		if len(lost) != 2 {
			t.Errorf("the proxy lost only these replies: %v", lost)
		}
	})
	return proxy.Addr().String()
}
