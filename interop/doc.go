// Package interop holds only tests: they run hapax against other people's
// implementations of ONC RPC, namely rpcinfo, rpcbind, libtirpc and NFS-Ganesha.
package interop
