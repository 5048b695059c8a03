package cluster

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"runtime"

	"github.com/hashicorp/raft"
)

// halt stops the node if err is set. Raft answers most errors of its stores with
// a panic, so the goroutine that met one does not go back to it.
func (j *journal) halt(err error) error {
	if err == nil {
		return nil
	}
	err = j.damaged(err)
	select {
	case <-j.joined:
		runtime.Goexit()
	default:
	}
	return err
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum goes with an entry's commands, since bbolt does not notice a changed byte.
func checksum(commands []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Checksum(commands, castagnoli))
}

func (j *journal) GetLog(index uint64, entry *raft.Log) error {
	err := j.BoltStore.GetLog(index, entry)
	if err == raft.ErrLogNotFound {
		return j.placeholder(index, entry)
	}
	if err == nil && (entry.Index != index || entry.Type == raft.LogCommand && !bytes.Equal(entry.Extensions, checksum(entry.Data))) {
		err = fmt.Errorf("entry %d fails its checksum", index)
	}
	return j.halt(err)
}

// placeholder gives the term of a snapshot's last entry, if the log begins just
// after it. A follower that could not look it up would reject every append from
// there, and be sent the same snapshot for ever. A leader never sends a placeholder,
// since it would need the entry before.
func (j *journal) placeholder(index uint64, entry *raft.Log) error {
	if first, _ := j.FirstIndex(); first == index+1 {
		if meta := latest(j.snapshots); meta.Index == index && index > 1 {
			*entry = raft.Log{Index: index, Term: meta.Term, Type: raft.LogNoop}
			return nil
		}
	}
	return raft.ErrLogNotFound
}

func (j *journal) StoreLog(entry *raft.Log) error { return j.StoreLogs([]*raft.Log{entry}) }

// StoreLogs first drops the entries that a snapshot has jumped over. Some may never
// have been committed, and as leader this node would send them to a follower.
func (j *journal) StoreLogs(entries []*raft.Log) error {
	last, err := j.LastIndex()
	if err == nil && last > 0 && entries[0].Index > last+1 {
		err = j.BoltStore.DeleteRange(0, last)
	}
	if err == nil {
		j.syncs.Add(1)
		err = j.BoltStore.StoreLogs(entries)
	}
	return j.halt(err)
}

func (j *journal) DeleteRange(first, last uint64) error {
	return j.halt(j.BoltStore.DeleteRange(first, last))
}

func (j *journal) Set(key, value []byte) error { return j.halt(j.BoltStore.Set(key, value)) }

func (j *journal) SetUint64(key []byte, value uint64) error {
	return j.halt(j.BoltStore.SetUint64(key, value))
}
