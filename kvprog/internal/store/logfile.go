package store

import (
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const logSuffix = ".log"

var zeros [256 << 10]byte

// A logFile is a write-ahead log that keeps zeros written ahead of its end. A sync
// that only overwrites needs no change to the file's size or extents, which nearly
// halves its time. Pebble gets the same from reusing old logs, but has none for
// the first tens of megabytes after a start. It reads zeros as a log's end.
type logFile struct {
	vfs.File
	offset, size int64
}

// zeroAhead wraps a file that was just opened to be written, if it is a log.
func zeroAhead(name string, f vfs.File) (vfs.File, error) {
	if !strings.HasSuffix(name, logSuffix) {
		return f, nil
	}
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return &logFile{File: withQuickSync(f), size: info.Size()}, nil
}

func (f *logFile) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	if f.offset += int64(n); err == nil && f.offset > f.size {
		f.size = f.offset + int64(len(zeros))
		_, err = f.WriteAt(zeros[:], f.offset)
	}
	return n, err
}
