package ganesha

import (
	"os"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// Address is where Ganesha serves NFS, on TCP and UDP. MOUNT is on a port that rpcbind knows.
const Address = "127.0.0.1:2049"

// Base is the part of a configuration that lets Ganesha start at once in a
// namespace, and keep files in memory.
const Base = `
NFSv4 { Graceless = true; UseGetpwnam = true; DomainName = localdomain; RecoveryRoot = "/run/ganesha"; }
MEM { Inode_Size = 1048576; }
`

// Memory is a configuration that exports an empty directory, /export, over NFSv3 and NFSv4.
const Memory = Base + `
NFS_CORE_PARAM { Protocols = 3, 4; Enable_NLM = false; Enable_RQUOTA = false; MNT_Port = 20048; }
EXPORT { Export_Id = 1; Path = /export; Pseudo = /export; Protocols = 3, 4; Access_Type = RW; Squash = None; FSAL { Name = MEM; } }
`

// Kerberos is a configuration that exports an empty directory, /export, over NFSv3, to
// callers with a ticket for the service nfs/kv.test in the keytab.
func Kerberos(keytab string) string {
	return Base + `
NFS_CORE_PARAM { Protocols = 3; Enable_NLM = false; Enable_RQUOTA = false; MNT_Port = 20048; }
NFS_KRB5 { Active_krb5 = true; PrincipalName = "nfs@kv.test"; KeytabPath = "` + keytab + `"; CCacheDir = "/run/ganesha"; }
EXPORT { Export_Id = 1; Path = /export; Pseudo = /export; Protocols = 3; Access_Type = RW; Squash = None;
	SecType = krb5, krb5i, krb5p; FSAL { Name = MEM; } }
`
}

// Start runs rpcbind and Ganesha until the test ends, and returns once Ganesha
// serves. The test must have called [testenv.Isolate]. Each of env, as in
// "NAME=value", is added to Ganesha's environment.
func Start(t testing.TB, config string, env ...string) *testenv.Process {
	t.Helper()
	testenv.Rpcbind(t)
	testenv.Check(t, os.MkdirAll("/run/ganesha", 0o755))
	testenv.Check(t, os.WriteFile("/run/ganesha/conf", []byte(config), 0o644))
	cmd := testenv.Command(t, "ganesha.nfsd", "-F", "-L", "STDERR", "-f", "/run/ganesha/conf", "-p", "/run/ganesha/pid")
	cmd.Env = append(os.Environ(), env...)
	p := testenv.Start(t, cmd)
	p.Await("NFS SERVER INITIALIZED")
	return p
}
