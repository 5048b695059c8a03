// Package wellknown knows the RPC programs that people meet without having their
// .x files: their names, their statuses, and which of their calls change something.
package wellknown

import (
	"strings"

	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// Program returns the customary name of a program, or "" if it has none.
func Program(program uint32) string { return programs[program] }

// ProgramNumber is the inverse of Program. Letter case does not matter.
func ProgramNumber(name string) (uint32, bool) {
	for number, known := range programs {
		if strings.EqualFold(known, name) {
			return number, true
		}
	}
	return 0, false
}

// Procedure returns the customary name of a procedure, or "" if it has none.
func Procedure(program, version, procedure uint32) string {
	if name, ok := kvprog.KVProgProcedures[oncrpc.Proc{Program: program, Version: version, Procedure: procedure}]; ok {
		return name
	}
	if names := procedures[key{program, version}]; uint64(procedure) < uint64(len(names)) {
		return names[procedure]
	}
	if procedure == 0 {
		return "NULL" // in every program, by RFC 5531 section 12.1
	}
	return ""
}

const (
	portmapper = 100000
	nfs        = 100003
	mountd     = 100005
	rquotad    = 100011
	nlockmgr   = 100021
	status     = 100024
	nfsACL     = 100227
	kv         = kvprog.KV_PROG
	once       = envelope.ONCE_PROG
	callback   = 0x40000000 // a client may choose another number, but most choose this
)

// Where rpcinfo knows a program, the name is the one that it prints.
var programs = map[uint32]string{
	portmapper: "portmapper",
	100001:     "rstatd",
	100002:     "rusersd",
	nfs:        "nfs",
	100004:     "ypserv",
	mountd:     "mountd",
	100007:     "ypbind",
	100008:     "walld",
	100009:     "yppasswdd",
	rquotad:    "rquotad",
	100012:     "sprayd",
	100017:     "rexd",
	100020:     "llockmgr",
	nlockmgr:   "nlockmgr",
	status:     "status",
	100026:     "bootparam",
	100028:     "ypupdated",
	100029:     "keyserv",
	100069:     "ypxfrd",
	nfsACL:     "nfs_acl",
	100300:     "nisplus",
	150001:     "pcnfsd",
	300019:     "amd",
	391002:     "sgi_fam",
	0x0607AF:   "vxi11_core",
	0x0607B0:   "vxi11_abort",
	0x0607B1:   "vxi11_intr",
	kv:         "kv",
	once:       "once",
	callback:   "nfs_callback",
}

type key struct{ program, version uint32 }

const (
	rpcbindBefore5 = "NULL SET UNSET GETADDR DUMP "
	mountV1        = "NULL MNT DUMP UMNT UMNTALL EXPORT"
	rquotaV1       = "NULL GETQUOTA GETACTIVEQUOTA SETQUOTA SETACTIVEQUOTA"
	nlmV1          = "NULL TEST LOCK CANCEL UNLOCK GRANTED TEST_MSG LOCK_MSG CANCEL_MSG UNLOCK_MSG GRANTED_MSG " +
		"TEST_RES LOCK_RES CANCEL_RES UNLOCK_RES GRANTED_RES"
	nlmV3 = nlmV1 + " - - - - SHARE UNSHARE NM_LOCK FREE_ALL"
)

var procedures = map[key][]string{
	{portmapper, 2}: numbered("NULL SET UNSET GETPORT DUMP CALLIT"),
	{portmapper, 3}: numbered(rpcbindBefore5 + "CALLIT GETTIME UADDR2TADDR TADDR2UADDR"),
	{portmapper, 4}: numbered(rpcbindBefore5 + "BCAST GETTIME UADDR2TADDR TADDR2UADDR GETVERSADDR INDIRECT GETADDRLIST GETSTAT"),
	{nfs, 2}: numbered("NULL GETATTR SETATTR ROOT LOOKUP READLINK READ WRITECACHE WRITE CREATE REMOVE RENAME " +
		"LINK SYMLINK MKDIR RMDIR READDIR STATFS"),
	{nfs, 3}: numbered("NULL GETATTR SETATTR LOOKUP ACCESS READLINK READ WRITE CREATE MKDIR SYMLINK MKNOD REMOVE " +
		"RMDIR RENAME LINK READDIR READDIRPLUS FSSTAT FSINFO PATHCONF COMMIT"),
	{nfs, 4}:      numbered("NULL COMPOUND"),
	{mountd, 1}:   numbered(mountV1 + " EXPORTALL"),
	{mountd, 2}:   numbered(mountV1 + " EXPORTALL PATHCONF"),
	{mountd, 3}:   numbered(mountV1),
	{rquotad, 1}:  numbered(rquotaV1),
	{rquotad, 2}:  numbered(rquotaV1),
	{nlockmgr, 1}: numbered(nlmV1),
	{nlockmgr, 3}: numbered(nlmV3),
	{nlockmgr, 4}: numbered(nlmV3),
	{status, 1}:   numbered("NULL STAT MON UNMON UNMON_ALL SIMU_CRASH NOTIFY"),
	{nfsACL, 2}:   numbered("NULL GETACL SETACL GETATTR ACCESS GETXATTRDIR"),
	{nfsACL, 3}:   numbered("NULL GETACL SETACL GETXATTRDIR"),
	{callback, 1}: numbered("CB_NULL CB_COMPOUND"),
	{callback, 4}: numbered("CB_NULL CB_COMPOUND"), // as RFC 5661 had it
	{once, 1}:     numbered("ONCE_NULL ONCE_OPEN ONCE_RENEW ONCE_CLOSE ONCE_CALL"),
}

// numbered splits a list of names that counts from 0. A dash marks an unused number.
func numbered(list string) []string {
	names := strings.Fields(list)
	for i, name := range names {
		if name == "-" {
			names[i] = ""
		}
	}
	return names
}
