package backup

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/record"
	"github.com/hapax-rpc/hapax/xdr"
)

// A pair is a record's key and its value.
type pair struct {
	key   string
	value xdr.Marshaler
}

var (
	anEntry  = pair{"ka", &machine.Entry{Revision: 2, Value: []byte("v")}}
	itsMarks = pair{"m", &machine.Marks{Revision: 2, Keys: 1, Bytes: 2}}
)

func writePairs(w io.Writer, records ...pair) error {
	return Write(w, machine.NewestFormat, func(write record.Visitor) error {
		for _, r := range records {
			value, err := xdr.Append(nil, r.value)
			if err != nil {
				return err
			}
			if err := write([]byte(r.key), value); err != nil {
				return err
			}
		}
		return nil
	})
}

// These backups pass their checksum, as one from a faulty server would.
func TestBackupThatNoStoreCouldHaveMadeIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		records []pair
		want    string
	}{
		"one key twice":     {[]pair{anEntry, anEntry, itsMarks}, "out of order"},
		"a label":           {[]pair{{"xnode", anEntry.value}, itsMarks}, "unknown key"},
		"an empty key":      {[]pair{{"k", anEntry.value}, itsMarks}, "unknown key"},
		"a long key":        {[]pair{{strings.Repeat("k", 1026), anEntry.value}, itsMarks}, "unknown key"},
		"a huge record":     {[]pair{{strings.Repeat("k", maxRecordLen+1), anEntry.value}, itsMarks}, "claims"},
		"no revision":       {[]pair{{"ka", new(machine.Entry)}, itsMarks}, "no revision"},
		"a bad cache":       {[]pair{{"e", &machine.CacheHead{Marks: machine.CacheMarks{Now: 1}}}, anEntry, itsMarks}, "makes no sense"},
		"a key too few":     {[]pair{anEntry, {"m", &machine.Marks{Revision: 2, Keys: 2, Bytes: 2}}}, "totals"},
		"a byte too few":    {[]pair{anEntry, {"m", &machine.Marks{Revision: 2, Keys: 1, Bytes: 3}}}, "totals"},
		"a future revision": {[]pair{anEntry, {"m", &machine.Marks{Revision: 1, Keys: 1, Bytes: 2}}}, "totals"},
		"a record too late": {[]pair{anEntry, itsMarks, anEntry}, "more after its end"},
	} {
		var stream bytes.Buffer
		if err := writePairs(&stream, c.records...); err != nil {
			t.Fatal(err)
		}
		_, err := Read(&stream, func(_, _ []byte) error { return nil })
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestAFailedScanLeavesNoBackup(t *testing.T) {
	errDisk := errors.New("the disk has failed")
	var stream bytes.Buffer
	err := Write(&stream, machine.NewestFormat, func(write record.Visitor) error {
		marks, _ := xdr.Append(nil, new(machine.Marks))
		write(record.MarksKey(), marks)
		return errDisk
	})
	if _, readErr := Read(&stream, nil); err != errDisk || readErr == nil {
		t.Errorf("writing gave %v, and reading %v", err, readErr)
	}
}

func TestABadFirstLineIsToldFromABadDisk(t *testing.T) {
	for want, r := range map[string]io.Reader{
		"not a hapax backup":  strings.NewReader("hapax backup, format 0\n"),
		"the disk has failed": iotest.ErrReader(errors.New("the disk has failed")),
	} {
		if _, err := Read(r, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
