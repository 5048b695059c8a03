// Package reserved picks source ports below 1024, which some servers take as proof of root.
package reserved

import (
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
)

// The range that Linux's own RPC client draws from. Lower ports are likelier to be
// wanted by a service.
const first, last = 665, 1023

// blacklist names the ports that this host's services need.
const blacklist = "/etc/bindresvport.blacklist"

// Ports returns the ports to try, in random order, less those on the host's blacklist.
func Ports() []uint16 {
	text, _ := os.ReadFile(blacklist) // most systems have none
	ports := portsExcept(string(text))
	rand.Shuffle(len(ports), func(i, j int) { ports[i], ports[j] = ports[j], ports[i] })
	return ports
}

// portsExcept reads a blacklist: a port on each line, and comments after "#".
func portsExcept(text string) []uint16 {
	var listed []int
	for line := range strings.Lines(text) {
		entry, _, _ := strings.Cut(line, "#")
		for _, word := range strings.Fields(entry) {
			port, _ := strconv.Atoi(word) // any other word gives a number outside the range
			listed = append(listed, port)
		}
	}
	var ports []uint16
	for port := first; port <= last; port++ {
		if !slices.Contains(listed, port) {
			ports = append(ports, uint16(port))
		}
	}
	return ports
}
