package backup

import (
	"fmt"
	"os"
)

// socketAddress names dir in a way that fits a socket's address, which has space
// for 107 bytes. The name is good until done is called.
func socketAddress(dir string) (name string, done func() error, err error) {
	f, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d", f.Fd()), f.Close, nil
}
