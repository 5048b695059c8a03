package wellknown

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// statuses are the values of a program's status. 0 is success in all of them.
type statuses struct {
	ok       string
	prefix   string
	failures map[uint32]Reply
}

// newStatuses reads a list of names that count from 1, and from n at NAME=n, as in a C enum.
func newStatuses(ok, prefix, list string) *statuses {
	s := &statuses{ok: ok, prefix: prefix, failures: map[uint32]Reply{}}
	number := 0
	for entry := range strings.FieldsSeq(list) {
		name, stated, isStated := strings.Cut(entry, "=")
		number++
		if isStated {
			number, _ = strconv.Atoi(stated)
		}
		outcome := Failed
		switch {
		case slices.Contains(refusals, name):
			outcome = Refused
		case slices.Contains(alreadyDone, name):
			outcome = AlreadyDone
		}
		s.failures[uint32(number)] = Reply{Status: prefix + name, Outcome: outcome}
	}
	return s
}

var (
	refusals = strings.Fields(`JUKEBOX DELAY GRACE DENIED_GRACE_PERIOD WRONGSEC MOVED LEASE_MOVED MINOR_VERS_MISMATCH
		BAD_SEQID STALE_CLIENTID RETRY_UNCACHED_REP`)
	alreadyDone = strings.Fields("EXIST NOENT NOT_SYNC NOXATTR")
)

const posixErrors = `PERM NOENT IO=5 NXIO ACCES=13 EXIST=17 XDEV NODEV NOTDIR ISDIR INVAL FBIG=27 NOSPC ROFS=30 MLINK
	NAMETOOLONG=63 NOTEMPTY=66 DQUOT=69 STALE `

var (
	nfs2Statuses = newStatuses("NFS_OK", "NFSERR_", posixErrors+"REMOTE WFLUSH=99")
	nfs3Statuses = newStatuses("NFS3_OK", "NFS3ERR_", posixErrors+
		"REMOTE BADHANDLE=10001 NOT_SYNC BAD_COOKIE NOTSUPP TOOSMALL SERVERFAULT BADTYPE JUKEBOX")
	nfs4Statuses = newStatuses("NFS4_OK", "NFS4ERR_", strings.NewReplacer("ACCES=", "ACCESS=", "NODEV NOTDIR", "NOTDIR=20").Replace(posixErrors)+`
		BADHANDLE=10001 BAD_COOKIE=10003 NOTSUPP TOOSMALL SERVERFAULT BADTYPE DELAY SAME
		DENIED=10010 EXPIRED LOCKED GRACE FHEXPIRED SHARE_DENIED WRONGSEC CLID_INUSE RESOURCE MOVED
		NOFILEHANDLE=10020 MINOR_VERS_MISMATCH STALE_CLIENTID STALE_STATEID OLD_STATEID BAD_STATEID BAD_SEQID NOT_SAME LOCK_RANGE SYMLINK
		RESTOREFH=10030 LEASE_MOVED ATTRNOTSUPP NO_GRACE RECLAIM_BAD RECLAIM_CONFLICT BADXDR LOCKS_HELD OPENMODE BADOWNER
		BADCHAR=10040 BADNAME BAD_RANGE LOCK_NOTSUPP OP_ILLEGAL DEADLOCK FILE_OPEN ADMIN_REVOKED CB_PATH_DOWN BADIOMODE
		BADLAYOUT=10050 BAD_SESSION_DIGEST BADSESSION BADSLOT COMPLETE_ALREADY CONN_NOT_BOUND_TO_SESSION DELEG_ALREADY_WANTED
		BACK_CHAN_BUSY LAYOUTTRYLATER LAYOUTUNAVAILABLE
		NOMATCHING_LAYOUT=10060 RECALLCONFLICT UNKNOWN_LAYOUTTYPE SEQ_MISORDERED SEQUENCE_POS REQ_TOO_BIG REP_TOO_BIG
		REP_TOO_BIG_TO_CACHE RETRY_UNCACHED_REP UNSAFE_COMPOUND
		TOO_MANY_OPS=10070 OP_NOT_IN_SESSION HASH_ALG_UNSUPP CLIENTID_BUSY=10074 PNFS_IO_HOLE SEQ_FALSE_RETRY BAD_HIGH_SLOT
		DEADSESSION ENCR_ALG_UNSUPP
		PNFS_NO_LAYOUT=10080 NOT_ONLY_OP WRONG_CRED WRONG_TYPE DIRDELEG_UNAVAIL REJECT_DELEG RETURNCONFLICT DELEG_REVOKED
		PARTNER_NOTSUPP PARTNER_NO_AUTH
		UNION_NOTSUPP=10090 OFFLOAD_DENIED WRONG_LFS BADLABEL OFFLOAD_NO_REQS NOXATTR XATTR2BIG`)
)

// first reads results that begin with the status.
func (s *statuses) first(results []byte) Reply { return s.at(results, 0) }

func (s *statuses) at(results []byte, offset int) Reply {
	code, ok := wordAt(results, offset)
	switch {
	case !ok:
		return Reply{Essence: results}
	case code == 0:
		return Reply{Status: s.ok, Essence: results}
	}
	reply, known := s.failures[code]
	if !known {
		reply = Reply{Status: fmt.Sprint(s.prefix, code), Outcome: Failed}
	}
	reply.Essence = results
	return reply
}

func wordAt(b []byte, offset int) (uint32, bool) {
	if offset > len(b)-4 {
		return 0, false
	}
	return binary.BigEndian.Uint32(b[offset:]), true
}

// pastOpaque returns the offset that follows the opaque at offset, or the end of b.
func pastOpaque(b []byte, offset int) int {
	size, _ := wordAt(b, offset)
	return int(min(int64(offset)+4+(int64(size)+3)&^3, int64(len(b))))
}
