package wellknown

import "fmt"

// NFS 4.0, 4.1 and 4.2: RFC 7530, 8881, 7862 and 8276.

const (
	opSequence         = 53
	opCallbackSequence = 11
)

// A COMPOUND begins with a tag and a minor version. A callback's has an ident too.
var (
	nfs4Rules = table{}.add("COMPOUND", Reads, compoundResults(opSequence, 36),
		opaque, word, compound(nfs4Operations))
	callbackRules = table{}.add("CB_COMPOUND", Reads, compoundResults(opCallbackSequence, 32),
		opaque, word, word, compound(callbackOperations))
)

// compound reads a list of operations. They state no lengths, so it can't go past one that it does not know.
func compound(known []operation) field {
	return func(c *Call) {
		for n := c.d.Uint32(); n > 0 && c.d.Err() == nil; n-- {
			code := c.d.Uint32()
			switch {
			case c.d.Err() != nil:
			case uint64(code) < uint64(len(known)) && known[code].name != "":
				known[code].read(c)
			default:
				(&operation{name: fmt.Sprint("OP_", code)}).read(c)
				c.d.Fail(errLayout)
			}
		}
		if c.d.Err() != nil {
			c.Effect = max(c.Effect, Unknown)
		}
	}
}

// compoundResults leaves the result of a leading SEQUENCE, of the given size, out of the
// essence: a server may make it anew for a replay. If SEQUENCE failed, nothing ran.
func compoundResults(sequenceOp uint32, size int) func([]byte) Reply {
	return func(results []byte) Reply {
		reply := nfs4Statuses.first(results)
		at := pastOpaque(results, 4) + 4 // the tag, and the number of results
		op, _ := wordAt(results, at)
		code, ok := wordAt(results, at+4)
		switch {
		case !ok || op != sequenceOp:
		case code != 0:
			reply.Outcome = Refused
		default:
			reply.Essence = results[min(at+8+size, len(results)):]
		}
		return reply
	}
}

func sequence(c *Call) {
	slot := Slot{Kind: NFSSession}
	c.d.FixedOpaque(slot.Session[:])
	slot.Sequence = uint64(c.d.Uint32())
	slot.Number = c.d.Uint32()
	c.d.Uint64() // the highest slot in use, and whether to cache: a retry may change them
	if len(c.Operations) == 1 {
		c.takeSlot(slot)
	}
}

var (
	stateID    = words(4)
	sessionID  = words(4)
	deviceID   = words(4)
	timestamp  = words(3)
	bitmap     = array(word)
	attributes = layout{bitmap, opaque}.read
	owner      = layout{hyper, opaque}.read
	extent     = layout{hyper, hyper}.read
	channel    = layout{words(6), array(word)}.read
	security   = array(union(arms{1: {word, opaque, word, word, array(word)}, 6: {word, opaque, opaque}}))
	location   = union(arms{1: {opaque}, 2: {opaque}, 3: {opaque, opaque}})
	createType = union(arms{3: {word, word}, 4: {word, word}, 5: {opaque}})
	locker     = union(arms{0: {stateID, word}, 1: {word, stateID, word, owner}})
	openHow    = optional(union(arms{0: {attributes}, 1: {attributes}, 2: {hyper}, 3: {hyper, attributes}}))
	openClaim  = union(arms{0: {name}, 1: {word}, 2: {stateID, name}, 3: {name}, 5: {stateID}})
	protection = union(arms{1: {bitmap, bitmap}, 2: {bitmap, bitmap, array(opaque), array(opaque), word, word}})
)

// Opens, locks, delegations and layouts are state on the server, so their operations change something.
var nfs4Operations = []operation{
	3:          {"ACCESS", Reads, layout{word}},
	4:          {"CLOSE", Changes, layout{word, stateID}},
	5:          {"COMMIT", Reads, layout{hyper, word}},
	6:          {"CREATE", Changes, layout{createType, name, attributes}},
	7:          {"DELEGPURGE", Changes, layout{hyper}},
	8:          {"DELEGRETURN", Changes, layout{stateID}},
	9:          {"GETATTR", Reads, layout{bitmap}},
	10:         {"GETFH", Reads, nil},
	11:         {"LINK", Changes, layout{name}},
	12:         {"LOCK", Changes, layout{word, word, extent, locker}},
	13:         {"LOCKT", Reads, layout{word, extent, owner}},
	14:         {"LOCKU", Changes, layout{word, word, stateID, extent}},
	15:         {"LOOKUP", Reads, layout{name}},
	16:         {"LOOKUPP", Reads, nil},
	17:         {"NVERIFY", Reads, layout{attributes}},
	18:         {"OPEN", Changes, layout{words(3), owner, openHow, openClaim}},
	19:         {"OPENATTR", Reads, layout{word}},
	20:         {"OPEN_CONFIRM", Changes, layout{stateID, word}},
	21:         {"OPEN_DOWNGRADE", Changes, layout{stateID, words(3)}},
	22:         {"PUTFH", Reads, layout{opaque}},
	23:         {"PUTPUBFH", Reads, nil},
	24:         {"PUTROOTFH", Reads, nil},
	25:         {"READ", Reads, layout{stateID, hyper, word}},
	26:         {"READDIR", Reads, layout{hyper, hyper, word, word, bitmap}},
	27:         {"READLINK", Reads, nil},
	28:         {"REMOVE", Changes, layout{name}},
	29:         {"RENAME", Changes, layout{name, name}},
	30:         {"RENEW", Reads, layout{hyper}},
	31:         {"RESTOREFH", Reads, nil},
	32:         {"SAVEFH", Reads, nil},
	33:         {"SECINFO", Reads, layout{name}},
	34:         {"SETATTR", Changes, layout{stateID, attributes}},
	35:         {"SETCLIENTID", Changes, layout{owner, word, opaque, opaque, word}},
	36:         {"SETCLIENTID_CONFIRM", Changes, layout{hyper, hyper}},
	37:         {"VERIFY", Reads, layout{attributes}},
	38:         {"WRITE", Changes, layout{stateID, hyper, word, opaque}},
	39:         {"RELEASE_LOCKOWNER", Changes, layout{owner}},
	40:         {"BACKCHANNEL_CTL", Changes, layout{word, security}},
	41:         {"BIND_CONN_TO_SESSION", Reads, layout{sessionID, word, word}},
	42:         {"EXCHANGE_ID", Changes, layout{owner, word, protection, array(opaque, opaque, timestamp)}},
	43:         {"CREATE_SESSION", Changes, layout{hyper, word, word, channel, channel, word, security}},
	44:         {"DESTROY_SESSION", Changes, layout{sessionID}},
	45:         {"FREE_STATEID", Changes, layout{stateID}},
	46:         {"GET_DIR_DELEGATION", Changes, layout{word, bitmap, timestamp, timestamp, bitmap, bitmap}},
	47:         {"GETDEVICEINFO", Reads, layout{deviceID, word, word, bitmap}},
	48:         {"GETDEVICELIST", Reads, layout{word, word, hyper, hyper}},
	49:         {"LAYOUTCOMMIT", Changes, layout{extent, word, stateID, optional(hyper), optional(timestamp), word, opaque}},
	50:         {"LAYOUTGET", Changes, layout{words(3), extent, hyper, stateID, word}},
	51:         {"LAYOUTRETURN", Changes, layout{words(3), union(arms{1: {extent, stateID, opaque}})}},
	52:         {"SECINFO_NO_NAME", Reads, layout{word}},
	opSequence: {"SEQUENCE", Reads, layout{sequence}},
	54:         {"SET_SSV", Changes, layout{opaque, opaque}},
	55:         {"TEST_STATEID", Reads, layout{array(stateID)}},
	56:         {"WANT_DELEGATION", Changes, layout{word, union(arms{1: {word}})}},
	57:         {"DESTROY_CLIENTID", Changes, layout{hyper}},
	58:         {"RECLAIM_COMPLETE", Changes, layout{word}},
	59:         {"ALLOCATE", Changes, layout{stateID, extent}},
	60:         {"COPY", Changes, layout{stateID, stateID, hyper, extent, word, word, array(location)}},
	61:         {"COPY_NOTIFY", Changes, layout{stateID, location}},
	62:         {"DEALLOCATE", Changes, layout{stateID, extent}},
	63:         {"IO_ADVISE", Reads, layout{stateID, extent, bitmap}},
	64:         {"LAYOUTERROR", Reads, layout{extent, stateID, array(deviceID, word, word)}},
	65:         {"LAYOUTSTATS", Reads, layout{extent, stateID, words(8), deviceID, word, opaque}},
	66:         {"OFFLOAD_CANCEL", Changes, layout{stateID}},
	67:         {"OFFLOAD_STATUS", Reads, layout{stateID}},
	68:         {"READ_PLUS", Reads, layout{stateID, hyper, word}},
	69:         {"SEEK", Reads, layout{stateID, hyper, word}},
	70:         {"WRITE_SAME", Changes, layout{stateID, word, words(8), word, hyper, opaque}},
	71:         {"CLONE", Changes, layout{stateID, stateID, hyper, extent}},
	72:         {"GETXATTR", Reads, layout{name}},
	73:         {"SETXATTR", Changes, layout{word, name, opaque}},
	74:         {"LISTXATTRS", Reads, layout{hyper, word}},
	75:         {"REMOVEXATTR", Changes, layout{name}},
}

var callbackOperations = []operation{
	3:                  {"CB_GETATTR", Reads, layout{opaque, bitmap}},
	4:                  {"CB_RECALL", Changes, layout{stateID, word, opaque}},
	5:                  {"CB_LAYOUTRECALL", Changes, layout{words(3), union(arms{1: {opaque, extent, stateID}, 2: {hyper, hyper}})}},
	6:                  {"CB_NOTIFY", Changes, layout{stateID, opaque, array(attributes)}},
	7:                  {"CB_PUSH_DELEG", Changes, layout{func(c *Call) { c.d.Fail(errLayout) }}},
	8:                  {"CB_RECALL_ANY", Changes, layout{word, bitmap}},
	9:                  {"CB_RECALLABLE_OBJ_AVAIL", Reads, layout{word, bitmap}},
	10:                 {"CB_RECALL_SLOT", Changes, layout{word}},
	opCallbackSequence: {"CB_SEQUENCE", Reads, layout{sequence, array(sessionID, array(word, word))}},
	12:                 {"CB_WANTS_CANCELLED", Reads, layout{word, word}},
	13:                 {"CB_NOTIFY_LOCK", Reads, layout{opaque, owner}},
	14:                 {"CB_NOTIFY_DEVICEID", Changes, layout{array(attributes)}},
	15: {"CB_OFFLOAD", Changes, layout{opaque, stateID, func(c *Call) {
		if c.d.Uint32() == 0 {
			copied.read(c)
		}
		hyper(c)
	}}},
}

// copied is the result of a copy, up to its verifier.
var copied = layout{array(stateID), hyper, word}
