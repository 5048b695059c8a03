//go:build !linux

package backup

// socketAddress names dir in a socket's address, which has space for about 100 bytes.
func socketAddress(dir string) (name string, done func() error, err error) {
	return dir, func() error { return nil }, nil
}
