package guest

import (
	_ "embed"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

//go:embed init.sh
var initScript []byte

// unpacked returns the directory of the packages that are not to be installed on
// this machine: a kernel, a second shell, and a server that would start itself.
func unpacked(t testing.TB) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	testenv.Check(t, err)
	dir := filepath.Join(cache, "hapax-guest")
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	testenv.Check(t, os.MkdirAll(cache, 0o755))
	work, err := os.MkdirTemp(cache, "hapax-guest-")
	testenv.Check(t, err)
	defer os.RemoveAll(work)
	fetch := exec.Command("sh", "-ec", `
		kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ {print $2}')
		apt-get download "$kernel" busybox-static nfs-kernel-server
		for deb in *.deb; do dpkg -x "$deb" root; done
		root/bin/busybox depmod -b root "$(ls root/lib/modules)"`)
	fetch.Dir = work
	if out, err := fetch.CombinedOutput(); err != nil {
		testenv.Missing(t, "cannot fetch the guest's Debian packages (is apt-get update due?): %v\n%s", err, out)
	}
	// Another package's tests may have finished first, with the same result.
	if err := os.Rename(filepath.Join(work, "root"), dir); !os.IsExist(err) {
		testenv.Check(t, err)
	}
	return dir
}

// An image is the guest's files, by absolute path.
type image struct {
	t     testing.TB
	files map[string][]byte
}

// build returns the paths of the kernel and of a new initial file system.
func build(t testing.TB, config Config) (kernel, initrd string) {
	t.Helper()
	packages := unpacked(t)
	im := image{t, map[string][]byte{
		"/init":              initScript,
		"/etc/passwd":        []byte("root:x:0:0::/:/bin/sh\n_rpc:x:100:65534::/:/bin/false\nnobody:x:65534:65534::/:/bin/false\n"),
		"/etc/group":         []byte("root:x:0:\nnogroup:x:65534:\n"),
		"/etc/hosts":         []byte("127.0.0.1 localhost\n" + IP + " guest.test\n" + HostIP + " host.test\n"),
		"/etc/nsswitch.conf": []byte("hosts: files\npasswd: files\ngroup: files\n"),
	}}
	im.copy(packages, "/bin/busybox")
	for _, path := range []string{"/etc/netconfig", "/etc/protocols", "/etc/services", "/etc/rpc"} {
		im.copy("/", path)
	}
	for _, name := range []string{"exportfs", "rpc.mountd", "rpc.nfsd"} {
		im.addProgram(filepath.Join(packages, "usr/sbin", name))
	}
	for _, name := range slices.Concat([]string{"mount.nfs", "rpcbind"}, config.Programs) {
		im.addProgram(testenv.Tool(t, name))
	}
	// These are loaded while a program runs, so ldd does not list them.
	im.copy("/", "/lib/x86_64-linux-gnu/libgcc_s.so.1")
	im.copy("/", "/usr/lib/x86_64-linux-gnu/libnfsidmap/nsswitch.so")
	im.addModules(packages, config.Modules)
	maps.Copy(im.files, config.Files)
	return only(t, packages, "boot/vmlinuz-*"), im.archive(filepath.Join(packages, "bin/busybox"))
}

func only(t testing.TB, dir, pattern string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	if len(paths) != 1 {
		t.Fatalf("%s should hold one %s; remove it to fetch it again", dir, pattern)
	}
	return paths[0]
}

func (im image) read(path string) []byte {
	data, err := os.ReadFile(testenv.File(im.t, path))
	testenv.Check(im.t, err)
	return data
}

func (im image) copy(root, path string) { im.files[path] = im.read(filepath.Join(root, path)) }

var library = regexp.MustCompile(`(/\S+) \(0x`)

func (im image) addProgram(path string) {
	im.files["/usr/sbin/"+filepath.Base(path)] = im.read(path)
	listing, _ := testenv.Command(im.t, "ldd", path).Output() // it fails on a static program, which needs nothing
	if strings.Contains(string(listing), "not found") {
		testenv.Missing(im.t, "%s lacks a library:\n%s", path, listing)
	}
	for _, match := range library.FindAllSubmatch(listing, -1) {
		im.copy("/", string(match[1]))
	}
}

func (im image) addModules(packages string, names []string) {
	dir := strings.TrimPrefix(only(im.t, packages, "lib/modules/*"), packages)
	im.copy(packages, dir+"/modules.dep")
	im.copy(packages, dir+"/modules.builtin")
	for _, name := range names {
		// A line of modules.dep is a module's path, a colon, and the paths of all that it needs.
		line := regexp.MustCompile(`(?m)^\S*/` + regexp.QuoteMeta(name) + `\.ko:.*`).Find(im.files[dir+"/modules.dep"])
		for path := range strings.FieldsSeq(string(line)) {
			im.copy(packages, dir+"/"+strings.TrimSuffix(path, ":"))
		}
	}
}

func (im image) archive(busybox string) string {
	dir := im.t.TempDir()
	root := filepath.Join(dir, "root")
	for path, data := range im.files {
		path = filepath.Join(root, path)
		testenv.Check(im.t, os.MkdirAll(filepath.Dir(path), 0o755))
		testenv.Check(im.t, os.WriteFile(path, data, 0o755))
	}
	cpio := testenv.Command(im.t, "sh", "-c", `find . | "$0" cpio -o -H newc >../initrd`, busybox)
	cpio.Dir = root
	testenv.Exits(im.t, 0, cpio)
	return filepath.Join(dir, "initrd")
}
