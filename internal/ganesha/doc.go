// Package ganesha runs the NFS server of Debian's nfs-ganesha for a test, on Linux.
package ganesha
