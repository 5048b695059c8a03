package wellknown

import "strings"

// A table gathers the rules of a version of a program.
type table map[string]Rules

// add gives the same rules to each procedure in a list.
func (t table) add(list string, effect Effect, results func([]byte) Reply, args ...field) table {
	for procedure := range strings.FieldsSeq(list) {
		t[procedure] = Rules{effect, args, results}
	}
	return t
}

var handle2 = words(8)

// RFC 1094.
var nfs2Rules = table{}.
	add("ROOT WRITECACHE", Reads, nil).
	add("GETATTR READLINK READ READDIR STATFS", Reads, nfs2Statuses.first).
	add("LOOKUP", Reads, nfs2Statuses.first, handle2, name).
	add("SETATTR WRITE", Changes, nfs2Statuses.first).
	add("CREATE REMOVE SYMLINK MKDIR RMDIR", Changes, nfs2Statuses.first, handle2, name).
	add("RENAME", Changes, nfs2Statuses.first, handle2, name, handle2, name).
	add("LINK", Changes, nfs2Statuses.first, handle2, handle2, name)

// RFC 1813.
var nfs3Rules = table{}.
	add("GETATTR ACCESS READLINK READ READDIR READDIRPLUS FSSTAT FSINFO PATHCONF COMMIT", Reads, nfs3Statuses.first).
	add("LOOKUP", Reads, nfs3Statuses.first, opaque, name).
	add("SETATTR WRITE", Changes, nfs3Statuses.first).
	add("CREATE MKDIR SYMLINK MKNOD REMOVE RMDIR", Changes, nfs3Statuses.first, opaque, name).
	add("RENAME", Changes, nfs3Statuses.first, opaque, name, opaque, name).
	add("LINK", Changes, nfs3Statuses.first, opaque, opaque, name)

func aclRules(s *statuses) table {
	return table{}.add("GETACL GETATTR ACCESS", Reads, s.first).add("SETACL", Changes, s.first)
}

// mountRules counts MNT among the reads. It adds to a list that is only advisory,
// and a second run adds nothing more.
func mountRules(prefix string) table {
	s := newStatuses(prefix+"_OK", prefix+"ERR_", posixErrors+"NOTSUPP=10004 SERVERFAULT=10006")
	return table{}.
		add("MNT", Reads, s.first, name).
		add("DUMP EXPORT EXPORTALL", Reads, nil).
		add("PATHCONF", Reads, nil, name).
		add("UMNT", Changes, nil, name).
		add("UMNTALL", Changes, nil)
}

func lockRules(prefix string) table {
	s := newStatuses(prefix+"_GRANTED", prefix+"_", "DENIED DENIED_NOLOCKS BLOCKED DENIED_GRACE_PERIOD DEADLCK ROFS STALE_FH FBIG FAILED")
	afterCookie := func(results []byte) Reply { return s.at(results, pastOpaque(results, 0)) }
	return table{}.
		add("TEST", Reads, afterCookie).
		add("LOCK CANCEL UNLOCK GRANTED SHARE UNSHARE NM_LOCK", Changes, afterCookie).
		add("TEST_MSG TEST_RES LOCK_RES CANCEL_RES UNLOCK_RES GRANTED_RES", Reads, nil).
		add("LOCK_MSG CANCEL_MSG UNLOCK_MSG GRANTED_MSG FREE_ALL", Changes, nil)
}

// RFC 1833. What CALLIT and its kin do depends on the call that they forward.
var portmapperRules = table{}.
	add("DUMP GETTIME UADDR2TADDR TADDR2UADDR GETSTAT", Reads, nil).
	add("GETPORT GETADDR GETVERSADDR GETADDRLIST", Reads, zeroMeans(Failed, "NOT_REGISTERED", "REGISTERED"), programName).
	add("SET UNSET", Changes, zeroMeans(AlreadyDone, "FALSE", "TRUE"), programName)

func programName(c *Call) {
	if known := Program(c.d.Uint32()); known != "" {
		c.Names = append(c.Names, []byte(known))
	}
}

// zeroMeans reads results that have no status, and whose first word is 0 if the call failed.
func zeroMeans(outcome Outcome, zero, other string) func([]byte) Reply {
	return func(results []byte) Reply {
		first, ok := wordAt(results, 0)
		switch {
		case !ok:
			return Reply{Essence: results}
		case first == 0:
			return Reply{zero, outcome, results}
		}
		return Reply{other, Succeeded, results}
	}
}
