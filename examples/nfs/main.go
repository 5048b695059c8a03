// Nfs is an NFSv3 server that keeps its files in memory. It checks no
// permissions, and has no links or special files.
//
//	go run ./examples/nfs
//	mount -o vers=3,proto=tcp,port=2049,mountport=2049,nolock 127.0.0.1:/ /mnt
//
// With --keytab it demands Kerberos, and clients mount it with sec=krb5, krb5i or krb5p.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/hapax-rpc/hapax/drc"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/calllog"
	"github.com/hapax-rpc/hapax/oncrpc/capture"
	"github.com/hapax-rpc/hapax/oncrpc/gss"
	"github.com/hapax-rpc/hapax/oncrpc/metrics"
)

//go:generate go run ../../cmd/hapax-gen --out nfs3_gen.go nfs3.x

var (
	address        = flag.String("listen", "127.0.0.1:2049", "serve NFS and MOUNT on this TCP `address`")
	cached         = flag.Bool("cache", true, "answer a retried call with the first reply")
	keytab         = flag.String("keytab", "", "demand Kerberos, with the keys of nfs/HOST in this `file`")
	logCalls       = flag.Bool("log-calls", false, "log a line for each call")
	capturePath    = flag.String("capture", "", "write every call and reply to this pcapng `file`")
	metricsAddress = flag.String("metrics", "", "serve Prometheus metrics on this `address`")
)

// newServer demands Kerberos, unless kerberos is nil.
func newServer(cached bool, kerberos *gss.Server) *oncrpc.Server {
	fs := newFileSystem()
	nfs := fs.locked(NewNFSV3Handler(fs))
	if cached {
		// Run again, these would fail or undo a later call: a second MKDIR finds that the directory exists.
		nfs = drc.New(drc.Config{}).Wrap(nfs, SETATTR, WRITE, CREATE, MKDIR, REMOVE, RMDIR, RENAME)
	}
	server := new(oncrpc.Server)
	flavors := []uint32{uint32(oncrpc.AuthSys)}
	if kerberos != nil {
		// Clients call MOUNT without Kerberos, so only NFS demands it.
		server.Authenticators = map[oncrpc.Flavor]oncrpc.Authenticator{gss.Flavor: kerberos.Authenticate}
		nfs = onlyPrincipals(nfs)
		flavors = kerberosFlavors
	}
	server.Handle(NFS_PROGRAM, NFS_V3, nfs)
	server.Handle(MOUNT_PROGRAM, MOUNT_V3, fs.locked(NewMountV3Handler(mounter{fs: fs, flavors: flavors})))
	return server
}

// kerberosFlavors are MOUNT's numbers for krb5p, krb5i and krb5 (RFC 2623).
var kerberosFlavors = []uint32{390005, 390004, 390003}

func onlyPrincipals(next oncrpc.Handler) oncrpc.Handler {
	return oncrpc.HandlerFunc(func(ctx context.Context, call *oncrpc.Call) error {
		if call.Principal == "" && call.Proc.Procedure != 0 {
			return oncrpc.ErrAuthTooWeak
		}
		return next.ServeRPC(ctx, call)
	})
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends.
func run(ctx context.Context) error {
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return err
	}
	var kerberos *gss.Server
	if *keytab != "" {
		kerberos, err = gss.NewServer(gss.ServerConfig{Keytab: *keytab})
		if err != nil {
			return err
		}
	}
	server := newServer(*cached, kerberos)

	if *logCalls {
		calls := calllog.New(slog.Default(), NFSProgramProcedures, MountProgramProcedures)
		defer calls.Close()
		server.AddObserver(calls)
	}
	if *capturePath != "" {
		file, err := capture.Create(*capturePath, capture.DefaultLimit, slog.Default())
		if err != nil {
			return err
		}
		defer file.Close()
		server.AddObserver(file)
	}
	if *metricsAddress != "" {
		web, err := net.Listen("tcp", *metricsAddress)
		if err != nil {
			return err
		}
		m := metrics.New(server, NFSProgramProcedures, MountProgramProcedures)
		server.AddObserver(m)
		go http.Serve(web, m.Handler())
		fmt.Printf("metrics at http://%v/metrics\n", web.Addr())
	}

	fmt.Println("listening on", listener.Addr())
	context.AfterFunc(ctx, func() { server.Close() })
	err = server.Serve(listener)
	if ctx.Err() != nil {
		return nil
	}
	return err
}
