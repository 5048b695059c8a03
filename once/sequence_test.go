package once_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/once"
)

func TestSequenceTranscripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/sequence/*.txt")
	if len(paths) == 0 {
		t.Fatal("there are no transcripts")
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		var slot once.Slot
		var numbering once.Numbering
		for i, line := range strings.Split(string(text), "\n") {
			line = strings.TrimSpace(line)
			switch {
			case line == "" || line[0] == '#':
			case line == "numbering consecutive":
				numbering = once.NumberingConsecutive
			case line == "numbering rising":
				numbering = once.NumberingRising
			case line == "ack":
				slot.Acked = true
			default:
				call, want, _ := strings.Cut(line, ": ")
				var next once.Slot
				if _, err := fmt.Sscanf(call, "%d %c", &next.Seq, &next.Digest); err != nil {
					t.Fatalf("%s:%d: %v", path, i+1, err)
				}
				verdict := slot.Judge(next.Seq, next.Digest, numbering)
				if verdict.String() != want {
					t.Errorf("%s:%d: %s, but the verdict is %q", path, i+1, line, verdict)
				}
				if verdict == once.VerdictRun {
					slot = next
				}
			}
		}
	}
}
