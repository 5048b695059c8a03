package store

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/hapax-rpc/hapax/kvprog"
	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/xdr"
)

// A backup is backupLine and then one gzip stream, whose checksum covers the
// rest: the records in the order of their keys, the marks last. Each key and
// each value follows its length, in four bytes.
const (
	backupLine   = "hapax backup, format %d\n"
	maxRecordLen = kvprog.KV_MAX_VALUE + 64
)

// writeBackup leaves the stream unfinished if it fails, so no part passes for the whole.
func (d *directory) writeBackup(w io.Writer, db pebble.Reader) error {
	out := bufio.NewWriterSize(w, 64<<10)
	fmt.Fprintf(out, backupLine, machine.FORMAT)
	zip, _ := gzip.NewWriterLevel(out, gzip.BestSpeed)

	var frame []byte
	var writeErr error
	err := scan(db, nil, marksTag+1, func(key, value []byte) error {
		frame = append(binary.BigEndian.AppendUint32(frame[:0], uint32(len(key))), key...)
		frame = append(binary.BigEndian.AppendUint32(frame, uint32(len(value))), value...)
		_, writeErr = zip.Write(frame)
		return writeErr
	})
	if writeErr != nil {
		return writeErr
	} else if err != nil {
		return d.failToRead(err)
	}
	if err := zip.Close(); err != nil {
		return err
	}
	return out.Flush()
}

// readBackup checks a backup from end to end, and hands keep every record but
// the marks. Nothing that keep was given may be trusted unless it succeeds.
func readBackup(r io.Reader, keep func(key, value []byte) error) (marks machine.Marks, err error) {
	in := bufio.NewReaderSize(r, 64<<10)
	if err := readBackupLine(in); err != nil {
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
		if key, err = readChunk(records, key); err == nil {
			value, err = readChunk(records, value)
		}
		if err != nil {
			return marks, badBackup(err)
		}
		if bytes.Equal(key, marksKey) {
			break
		}
		if err := audit.record(key, value); err != nil {
			return marks, badBackup(err)
		}
		if err := keep(key, value); err != nil {
			return marks, err
		}
	}
	if _, err = records.ReadByte(); err == nil { // which has gzip verify its checksum
		err = errors.New("there is more after its end")
	} else if err == io.EOF {
		marks, err = audit.marks(value)
	}
	if err != nil {
		return marks, badBackup(err)
	}
	return marks, nil
}

func readBackupLine(in *bufio.Reader) error {
	line, err := in.ReadSlice('\n')
	if err != nil && err != io.EOF && err != bufio.ErrBufferFull {
		return fmt.Errorf("cannot read the backup: %w", err)
	}
	var format uint64
	if _, err := fmt.Sscanf(string(line), backupLine, &format); err != nil || format == 0 {
		return errors.New("this is not a hapax backup: make one with hapax backup")
	}
	if format > machine.FORMAT {
		return fmt.Errorf("the backup has format %d, and this hapax reads up to format %d: use a newer hapax", format, machine.FORMAT)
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

func (a *auditor) record(key, value []byte) error {
	if bytes.Compare(key, a.lastKey) <= 0 {
		return errors.New("its records are out of order")
	}
	a.lastKey = append(a.lastKey[:0], key...)
	switch {
	case key[0] == clientTag:
		return loadClientRecord(a.table, key, value)
	case key[0] != entryTag || len(key) == 1 || len(key) > 1+kvprog.KV_MAX_KEY:
		return fmt.Errorf("a record has the unknown key %.40q", key)
	}
	e, err := decodeEntry(value)
	if err == nil && e.Revision == 0 {
		err = errors.New("a key has no revision")
	}
	a.keys++
	a.bytes += uint64(len(key) - 1 + len(e.Value))
	a.revision = max(a.revision, e.Revision)
	return err
}

func (a *auditor) marks(record []byte) (m machine.Marks, err error) {
	if err := xdr.Unmarshal(record, &m); err != nil {
		return m, err
	}
	if m.Keys != a.keys || m.Bytes != a.bytes || m.Revision < a.revision {
		return m, errors.New("its totals do not match its keys")
	}
	return m, nil
}
