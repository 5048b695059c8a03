package reserved

import (
	"slices"
	"testing"
)

func TestListedPortsAreSkipped(t *testing.T) {
	ports := portsExcept("# 700 is a comment\r\n\r\n873\t# rsync\r\n  993# imaps\n631\nnonsense\n995")
	if want := last - first + 1 - 3; len(ports) != want {
		t.Errorf("got %d ports, want %d", len(ports), want)
	}
	for port, want := range map[uint16]bool{665: true, 700: true, 1023: true, 873: false, 993: false, 995: false} {
		if slices.Contains(ports, port) != want {
			t.Errorf("port %d on offer: %v", port, !want)
		}
	}
}

// In a fixed order, every client on a host would try the same taken ports first.
func TestPortsAreShuffled(t *testing.T) {
	if slices.Equal(Ports(), Ports()) {
		t.Error("two lists have one order")
	}
}

func FuzzBlacklist(f *testing.F) {
	f.Add("873 # rsync\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, port := range portsExcept(text) {
			if port < first || port > last {
				t.Fatalf("port %d is outside the range", port)
			}
		}
	})
}
