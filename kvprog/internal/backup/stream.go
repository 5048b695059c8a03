// Package backup is the format of a backup, and the socket through which a running
// server hands one over. A cluster's snapshots have the same format.
package backup

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/record"
	"github.com/hapax-rpc/hapax/xdr"
)

// A backup is firstLine and then one gzip stream, whose checksum covers the
// rest: the records in the order of their keys, the marks last. Each key and
// each value follows its length, in four bytes.
const (
	firstLine    = "hapax backup, format %d\n"
	maxRecordLen = kvprog.KV_MAX_VALUE + machine.PageBytes + 64
)

// Write writes a backup of the records that scan visits, in order and with the marks
// last. The format is the oldest that has all those records. Write leaves the stream
// unfinished if it fails, so no part passes for the whole.
func Write(w io.Writer, format uint32, scan func(record.Visitor) error) error {
	out := bufio.NewWriterSize(w, 64<<10)
	fmt.Fprintf(out, firstLine, format)
	zip, _ := gzip.NewWriterLevel(out, gzip.BestSpeed)

	var frame []byte
	err := scan(func(key, value []byte) error {
		frame = appendChunk(frame[:0], key)
		frame = appendChunk(frame, value)
		_, err := zip.Write(frame)
		return err
	})
	if err != nil {
		return err
	}
	if err := zip.Close(); err != nil {
		return err
	}
	return out.Flush()
}

func appendChunk(dst, chunk []byte) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(chunk))), chunk...)
}

// Read checks a backup from end to end, and hands keep every record but
// the marks. Nothing that keep was given may be trusted unless it succeeds.
func Read(r io.Reader, keep record.Visitor) (marks machine.Marks, err error) {
	in := bufio.NewReaderSize(r, 64<<10)
	if err := readFirstLine(in); err != nil {
		return marks, err
	}
	zip, err := gzip.NewReader(in)
	if err != nil {
		return marks, badBackup(err)
	}

	records := bufio.NewReaderSize(zip, 64<<10)
	audit := auditor{table: machine.New(nil, marks)}
	var key, value []byte
	for {
		key, err = readChunk(records, key)
		if err == nil {
			value, err = readChunk(records, value)
		}
		if err != nil {
			return marks, badBackup(err)
		}
		if bytes.Equal(key, record.MarksKey()) {
			break
		}
		if err := audit.add(key, value); err != nil {
			return marks, badBackup(err)
		}
		if err := keep(key, value); err != nil {
			return marks, err
		}
	}
	_, err = records.ReadByte() // which has gzip verify its checksum
	if err == nil {
		err = errors.New("there is more after its end")
	} else if err == io.EOF {
		marks, err = audit.marks(value)
	}
	if err != nil {
		return marks, badBackup(err)
	}
	return marks, nil
}

func readFirstLine(in *bufio.Reader) error {
	line, err := in.ReadSlice('\n')
	if err != nil && err != io.EOF && err != bufio.ErrBufferFull {
		return fmt.Errorf("cannot read the backup: %w", err)
	}
	var format uint64
	if _, err := fmt.Sscanf(string(line), firstLine, &format); err != nil || format == 0 {
		return errors.New("this is not a hapax backup: make one with hapax backup")
	}
	if format > machine.NewestFormat {
		return fmt.Errorf("the backup has format %d, and this hapax reads up to format %d: use a newer hapax", format, machine.NewestFormat)
	}
	return nil
}

func readChunk(r *bufio.Reader, buf []byte) ([]byte, error) {
	head, err := r.Peek(4)
	if err != nil {
		return nil, err
	}
	n := binary.BigEndian.Uint32(head)
	if n > maxRecordLen {
		return nil, fmt.Errorf("a record claims %d bytes", n)
	}
	r.Discard(4)
	buf = slices.Grow(buf[:0], int(n))[:n]
	_, err = io.ReadFull(r, buf)
	return buf, err
}

func badBackup(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the backup is cut short: copy it again, or use another")
	}
	return fmt.Errorf("the backup is damaged (%w): copy it again, or use another", err)
}

// An auditor sees that records add up to a state which a machine could have reached.
type auditor struct {
	table                 *machine.Machine
	lastKey               []byte
	keys, bytes, revision uint64
}

func (a *auditor) add(key, value []byte) error {
	if bytes.Compare(key, a.lastKey) <= 0 {
		return errors.New("its records are out of order")
	}
	a.lastKey = append(a.lastKey[:0], key...)
	switch {
	case key[0] == record.ClientTag:
		return record.LoadClient(a.table, key, value)
	case record.IsCache(key):
		return record.LoadCache(a.table, key, value)
	case key[0] != record.EntryTag || len(key) == 1 || len(key) > 1+kvprog.KV_MAX_KEY:
		return fmt.Errorf("a record has the unknown key %.40q", key)
	}
	e, err := record.DecodeEntry(value)
	if err == nil && e.Revision == 0 {
		err = errors.New("a key has no revision")
	}
	a.keys++
	a.bytes += uint64(len(key) - 1 + len(e.Value))
	a.revision = max(a.revision, e.Revision)
	return err
}

func (a *auditor) marks(value []byte) (m machine.Marks, err error) {
	if err := xdr.Unmarshal(value, &m); err != nil {
		return m, err
	}
	if m.Keys != a.keys || m.Bytes != a.bytes || m.Revision < a.revision {
		return m, errors.New("its totals do not match its keys")
	}
	return m, nil
}
