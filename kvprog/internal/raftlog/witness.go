package raftlog

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"
)

// A witness is a small file that says how far the log has come. Pebble cannot
// tell a log that was cut from one whose last write was torn; the witness can.
//
// It is written after each sync of the log and before the acknowledgement, but is
// itself synced only now and then. So it is never ahead of the log, and is behind
// only after a power cut. It fits one sector, which a disk writes whole.
type witness struct {
	file *os.File // nil if it is only read

	mu        sync.Mutex
	batches   uint64
	committed uint64
	dirty     bool
}

func (w *witness) encode() []byte {
	b := binary.BigEndian.AppendUint64(make([]byte, 0, 20), w.batches)
	b = binary.BigEndian.AppendUint64(b, w.committed)
	return append(b, Checksum(b)...)
}

func readWitness(path string) (*witness, error) {
	b, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	w := new(witness)
	if len(b) >= 16 {
		w.batches = binary.BigEndian.Uint64(b)
		w.committed = binary.BigEndian.Uint64(b[8:])
	}
	if string(b) != string(w.encode()) {
		return nil, errors.New("the log's witness fails its checksum")
	}
	return w, nil
}

// write needs mu.
func (w *witness) write() error {
	w.dirty = true
	_, err := w.file.WriteAt(w.encode(), 0)
	return err
}

func (w *witness) noteBatch(number uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.batches = number
	return w.write()
}

// NoteCommitted records that the entries up to an index are committed. Raft
// forgets that at a restart, and a backup of a stopped node needs it.
func (l *Log) NoteCommitted(index uint64) error {
	w := l.witness
	w.mu.Lock()
	defer w.mu.Unlock()
	if index <= w.committed {
		return nil
	}
	w.committed = index
	if err := w.write(); err != nil {
		return l.options.Damaged(err)
	}
	return nil
}

// Committed implements [Saved].
func (l *Log) Committed() uint64 {
	covered := l.Snapshot().Index
	l.witness.mu.Lock()
	defer l.witness.mu.Unlock()
	return max(l.witness.committed, covered)
}

// SyncWitness makes the witness survive a power cut. Call it every second or so.
func (l *Log) SyncWitness() error {
	w := l.witness
	w.mu.Lock()
	dirty := w.dirty
	w.dirty = false
	w.mu.Unlock()
	if !dirty {
		return nil
	}
	if err := w.file.Sync(); err != nil {
		return l.options.Damaged(err)
	}
	return nil
}
