//go:build linux

package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/hapax-rpc/hapax/internal/ganesha"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// Numbers of NFSv4.1 (RFC 8881).
const (
	nfs4CallbackProgram = 0x40000000

	nfs4ExchangeID     = 42
	nfs4CreateSession  = 43
	nfs4Sequence       = 53
	nfs4CBSequence     = 11
	nfs4CBNotifyDevice = 14

	nfs4ConnBackChannel = 0x2   // a flag of CREATE_SESSION
	nfs4BackChannelDown = 0x601 // the flags of SEQUENCE that report a back channel that does not work
	nfs4NotSupported    = 10004
	nfs4MaxOpaque       = 1024
)

type nfs4Session struct {
	rpc      *oncrpc.Client
	id       [16]byte
	sequence uint32
}

func putWords(e *xdr.Encoder, words ...uint32) {
	for _, word := range words {
		e.Uint32(word)
	}
}

// compound makes a COMPOUND call of one operation, which must succeed.
func (s *nfs4Session) compound(t *testing.T, op uint32, args func(*xdr.Encoder), results func(*xdr.Decoder)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	testenv.Check(t, s.rpc.Call(ctx, oncrpc.Proc{Program: 100003, Version: 4, Procedure: 1}, func(e *xdr.Encoder) {
		putWords(e, 0, 1, 1, op) // no tag, minor version 1, one operation
		args(e)
	}, func(d *xdr.Decoder) {
		if status := d.Uint32(); status != 0 {
			t.Fatalf("operation %d: status %d", op, status)
		}
		d.Opaque(nfs4MaxOpaque)          // the tag
		d.FixedOpaque(make([]byte, 3*4)) // the count, the operation and its status
		results(d)
	}))
}

// openNFS4Session opens a session with one slot each way. Its back channel is its
// own connection, on which callbacks answers.
func openNFS4Session(t *testing.T, address string, callbacks oncrpc.HandlerFunc) *nfs4Session {
	var back oncrpc.Server
	back.Handle(nfs4CallbackProgram, 1, callbacks)
	t.Cleanup(func() { back.Close() })
	dialer := oncrpc.Dialer{Cred: oncrpc.Cred{Flavor: oncrpc.AuthSys}, Callbacks: &back, NoRedial: true}
	rpc, err := dialer.Dial(t.Context(), "tcp", address)
	testenv.Check(t, err)
	t.Cleanup(func() { rpc.Close() })
	s := &nfs4Session{rpc: rpc}

	var client uint64
	var sequence uint32
	s.compound(t, nfs4ExchangeID, func(e *xdr.Encoder) {
		e.Uint64(1) // the verifier
		e.String("hapax", nfs4MaxOpaque)
		putWords(e, 0, 0, 0) // no flags, no state protection, no implementation name
	}, func(d *xdr.Decoder) {
		client = d.Uint64()
		sequence = d.Uint32()
	})
	s.compound(t, nfs4CreateSession, func(e *xdr.Encoder) {
		e.Uint64(client)
		putWords(e, sequence, nfs4ConnBackChannel)
		for range 2 { // for each direction: padding, three sizes, operations, slots, no RDMA
			putWords(e, 0, 8192, 8192, 4096, 4, 1, 0)
		}
		putWords(e, nfs4CallbackProgram, 1, uint32(oncrpc.AuthNone))
	}, func(d *xdr.Decoder) {
		d.FixedOpaque(s.id[:])
		d.Uint32() // the sequence number again
		if d.Uint32()&nfs4ConnBackChannel == 0 {
			t.Fatal("the server refused the back channel")
		}
	})
	return s
}

// renew makes a SEQUENCE call, and returns the server's status flags.
func (s *nfs4Session) renew(t *testing.T) (flags uint32) {
	s.sequence++
	s.compound(t, nfs4Sequence, func(e *xdr.Encoder) {
		e.FixedOpaque(s.id[:])
		putWords(e, s.sequence, 0, 0, 0)
	}, func(d *xdr.Decoder) {
		d.FixedOpaque(make([]byte, len(s.id)+4*4))
		flags = d.Uint32()
	})
	return flags
}

func TestGaneshaCallsBackOnASessionsConnection(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	preload := filepath.Join(t.TempDir(), "notify.so")
	testenv.Run(t, "cc", "-shared", "-fPIC", "-o", preload, "testdata/notify.c")
	testenv.Check(t, syscall.Mkfifo("/run/notify", 0o600))
	server := ganesha.Start(t, ganesha.Memory+"LOG { COMPONENTS { NFS_CB = FULL_DEBUG; } }\n", "LD_PRELOAD="+preload)
	notify, err := os.OpenFile("/run/notify", os.O_RDWR, 0)
	testenv.Check(t, err)
	defer notify.Close()

	type callback struct {
		session      [16]byte
		sequence, op uint32
	}
	callbacks := make(chan callback, 1)
	session := openNFS4Session(t, ganesha.Address, func(_ context.Context, call *oncrpc.Call) error {
		var c callback
		d, e := &call.Args, &call.Reply
		d.Opaque(nfs4MaxOpaque)          // the tag
		d.FixedOpaque(make([]byte, 4*4)) // the minor version, an ident, the count, and CB_SEQUENCE
		d.FixedOpaque(c.session[:])
		c.sequence = d.Uint32()
		d.FixedOpaque(make([]byte, 4*4)) // the slot, the highest slot, a flag, and no referring calls
		c.op = d.Uint32()
		callbacks <- c

		const status = nfs4NotSupported              // the answer of a client without pNFS
		putWords(e, status, 0, 2, nfs4CBSequence, 0) // no tag, and two results
		e.FixedOpaque(c.session[:])
		putWords(e, c.sequence, 0, 0, 0, c.op, status)
		return nil
	})

	notify.WriteString("x")
	server.Await(fmt.Sprintf("notifydev_completion .*status %d ", nfs4NotSupported)) // Ganesha has read our answer
	if got, want := <-callbacks, (callback{session.id, 1, nfs4CBNotifyDevice}); got != want {
		t.Errorf("the callback is %+v, want %+v", got, want)
	}
	if flags := session.renew(t); flags&nfs4BackChannelDown != 0 {
		t.Errorf("SEQUENCE has the flags %#x", flags)
	}
}
