package store

// What only a cluster's node needs of a data directory.

import (
	"context"
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/hapax-rpc/hapax/kvprog/internal/record"
)

// Format returns the format of the data directory at path.
func Format(path string) (uint64, error) { return newDirectory(path, Options{}).format() }

// DeleteLabel adds to the batch the removal of a label.
func (d *Disk) DeleteLabel(name string) {
	delete(d.labels, name)
	d.tables.batch.Delete(record.LabelKey(name), nil)
}

// Digest hashes all the records that a backup would have. Nodes of different releases
// compare the result, so the method must never change.
func (s *Snapshot) Digest(ctx context.Context) (uint64, error) {
	hash := xxhash.New()
	var lengths [8]byte
	err := s.dir.scan(s.state, nil, record.MarksTag+1, func(key, value []byte) error {
		binary.BigEndian.PutUint32(lengths[:], uint32(len(key)))
		binary.BigEndian.PutUint32(lengths[4:], uint32(len(value)))
		hash.Write(lengths[:])
		hash.Write(key)
		hash.Write(value)
		return ctx.Err()
	})
	return hash.Sum64(), err
}
