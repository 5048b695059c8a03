package raftlog

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// contentOf returns the type and the data of each entry of a log of format 1.
func contentOf(dir string) (map[uint64]string, error) {
	old, err := ReadFormat1(dir)
	if err != nil {
		return nil, err
	}
	content := map[uint64]string{}
	return content, old.Scan(0, func(e *raft.Log) error {
		content[e.Index] = e.Type.String()
		if e.Type == raft.LogCommand {
			content[e.Index] += string(e.Data)
		}
		return nil
	})
}

func TestLongNoFlipInALogOfFormat1ChangesACommand(t *testing.T) {
	testenv.Long(t)
	dir := t.TempDir()
	check(os.CopyFS(dir, os.DirFS("../../../testdata/format1/cluster/a/raft")))
	want := must(contentOf(dir))
	path := filepath.Join(dir, format1Name)
	whole := must(os.ReadFile(path))
	file := must(os.OpenFile(path, os.O_WRONLY, 0))
	defer file.Close()
	for offset, b := range whole {
		const page, headers = 4096, 256
		if b == 0 && offset%page > headers {
			continue
		}
		for _, bit := range []int{0, 1 + offset%7} {
			must(file.WriteAt([]byte{b ^ 1<<bit}, int64(offset)))
			got, err := contentOf(dir)
			for index, entry := range got {
				if err == nil && entry != want[index] {
					t.Errorf("with bit %d of byte %d flipped, entry %d is %.30q", bit, offset, index, entry)
				}
			}
		}
		must(file.WriteAt([]byte{b}, int64(offset)))
	}
}
