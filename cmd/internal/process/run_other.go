//go:build !unix

package process

import "os/exec"

func cancelAsGroup(*exec.Cmd) {}
