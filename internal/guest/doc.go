// Package guest boots Debian's Linux kernel under QEMU, so that a test can meet
// the kernel's NFS client and server. It needs Debian, root and /dev/net/tun.
//
//	testenv.Long(t)
//	if !guest.Isolate(t) {
//		return
//	}
//	g := guest.Boot(t, guest.Config{})
//	g.Run(t, "mount.nfs host.test:/ /mnt -o vers=3,nolock")
//
// The guest and the test share a link in the test's network namespace, and
// nothing else is on it. So TCP and UDP work in both directions, with true source ports.
//
// The first run downloads about 30 MB of Debian packages, and unpacks them under
// hapax-guest in the user's cache directory. Remove that to get a newer kernel.
// QEMU emulates the processor, so no support for virtualization is needed.
package guest
