package lua

import (
	"regexp"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/wellknown"
)

// builtIn has the programs that Wireshark dissects itself, each with a pattern for its name in a .x file.
var builtIn = map[uint32]string{
	2112:       "KADM",
	100000:     "PMAP|PORTMAP|RPCB",
	100001:     "RSTAT",
	100003:     "NFS",
	100004:     "YP",
	100005:     "MOUNT|MNT",
	100007:     "YPBIND",
	100008:     "WALL",
	100009:     "YPPASSWD",
	100011:     "QUOTA",
	100012:     "SPRAY",
	100020:     "KLM",
	100021:     "NLM",
	100024:     "SM_|STAT",
	100026:     "BOOTPARAM",
	100069:     "YPXFR",
	100227:     "ACL",
	100231:     "NFSAUTH",
	100232:     "SADMIND",
	100300:     "NIS",
	100302:     "CB_|NIS",
	150001:     "PCNFS",
	200048:     "NOTIFY",
	390512:     "CLEARCASE",
	391004:     "MOUNT",
	395183:     "DEVICE_CORE",
	395184:     "DEVICE_ASYNC",
	395185:     "DEVICE_INTR",
	1001911:    "FMP",
	1001912:    "FMP",
	1238433:    "GLUSTER|GD_",
	1238437:    "GLUSTER|GD_",
	1238463:    "GLUSTER",
	1298437:    "GLUSTER",
	4867634:    "GLUSTER|GD_",
	14398633:   "GLUSTER",
	34123456:   "GLUSTER",
	52743234:   "GLUSTER",
	123451501:  "GLUSTER",
	788585389:  "HCLNFS",
	0x40000000: "NFS",
}

// borrowsNumber reports whether Wireshark knows the number of program as that of
// another: one that goes by another name, or has other procedures.
func borrowsNumber(program *idl.Program) bool {
	pattern, known := builtIn[program.Number]
	if !known {
		return false
	}
	for _, version := range program.Versions {
		for _, p := range version.Procedures {
			usual := wellknown.Procedure(program.Number, version.Number, p.Number)
			if p.Number != 0 && !strings.HasSuffix(strings.ToUpper(p.Name), usual) {
				return true
			}
		}
	}
	return !regexp.MustCompile("(?i)" + pattern).MatchString(program.Name)
}
