//go:build !linux

package main

import "log"

func main() { log.Fatal("bench: the peers and the load generator need Linux") }
