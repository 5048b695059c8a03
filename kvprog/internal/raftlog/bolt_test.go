package raftlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
)

// writeBolt has bbolt append records of up to the given size and drop old ones, as
// Raft would. It returns the file, and the keys and values that bbolt reads from it.
func writeBolt(t testing.TB, records, size int) (file []byte, want []string) {
	path := filepath.Join(t.TempDir(), "log")
	db := must(bbolt.Open(path, 0o600, &bbolt.Options{PageSize: 1024, NoSync: true, NoGrowSync: true}))
	defer db.Close()
	update := func(change func(*bbolt.Bucket) error) {
		check(db.Update(func(tx *bbolt.Tx) error { return change(must(tx.CreateBucketIfNotExists([]byte("logs")))) }))
	}
	key := func(i int) []byte { return binary.BigEndian.AppendUint64(nil, uint64(i)) }
	random := rand.New(rand.NewPCG(1, 2))
	update(func(*bbolt.Bucket) error { return nil })
	for i := range records {
		update(func(b *bbolt.Bucket) error { return b.Put(key(i), bytes.Repeat([]byte{byte(i)}, random.IntN(size))) })
	}
	for i := range records / 3 {
		update(func(b *bbolt.Bucket) error { return b.Delete(key(i)) })
	}
	check(db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("logs")).ForEach(func(key, value []byte) error {
			want = append(want, string(key), string(value))
			return nil
		})
	}))
	return must(os.ReadFile(path)), want
}

func readBolt(file []byte) (got []string, err error) {
	db, err := openBolt(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return nil, err
	}
	err = db.eachRecord("logs", func(key, value []byte) error {
		got = append(got, string(key), string(value))
		return nil
	})
	return got, err
}

func TestBoltFileReadsAsBboltDoes(t *testing.T) {
	for name, c := range map[string]struct{ records, size int }{
		"empty":              {0, 1},
		"inline":             {2, 20},
		"one leaf":           {9, 100},
		"three levels":       {1000, 300},
		"records over pages": {40, 20_000},
	} {
		file, want := writeBolt(t, c.records, c.size)
		if got, err := readBolt(file); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %d keys and values, want %d: %v", name, len(got), len(want), err)
		}
	}
}

func TestDamagedBoltFileIsRefused(t *testing.T) {
	whole, _ := writeBolt(t, 60, 200)
	db := must(openBolt(bytes.NewReader(whole), int64(len(whole))))
	var branch uint64
	check(db.walk(db.root, map[uint64]bool{}, func(_, value []byte) error {
		branch = native.Uint64(value)
		return nil
	}))
	const kind, count, length, first = 8, 10, 12, boltHeaderSize
	page := func(file []byte, number uint64) []byte { return file[number*db.pageSize:] }
	leaf := native.Uint64(page(whole, branch)[first+8:])
	malformed := errMalformed.Error()

	for name, c := range map[string]struct {
		damage func(file []byte)
		want   string
	}{
		"first meta page":  {func(f []byte) { page(f, 0)[32]++ }, "page 0 of its log fails"},
		"second meta page": {func(f []byte) { page(f, 1)[32]++ }, "page 1 of its log fails"},
		"cycle":            {func(f []byte) { native.PutUint64(page(f, branch)[first+8:], branch) }, "twice"},
		"child beyond":     {func(f []byte) { native.PutUint64(page(f, branch)[first+8:], 1<<40) }, malformed},
		"page's number":    {func(f []byte) { page(f, leaf)[1]++ }, malformed},
		"page's kind":      {func(f []byte) { native.PutUint16(page(f, leaf)[kind:], 3) }, malformed},
		"page's elements": {func(f []byte) {
			native.PutUint16(page(f, leaf)[count:], 1000)
			clear(page(f, leaf)[first:db.pageSize])
		}, malformed},
		"fewer elements":    {func(f []byte) { page(f, leaf)[count]-- }, malformed},
		"no elements":       {func(f []byte) { native.PutUint16(page(f, leaf)[count:], 0) }, malformed},
		"page's length":     {func(f []byte) { native.PutUint32(page(f, leaf)[length:], 1<<20) }, malformed},
		"value's size":      {func(f []byte) { native.PutUint32(page(f, leaf)[first+12:], 1<<31) }, malformed},
		"bucket's name":     {func(f []byte) { page(f, db.root)[first+boltElementSize]++ }, "no bucket"},
		"bucket's own page": {func(f []byte) { native.PutUint64(page(f, db.root)[first+boltElementSize+len("logs"):], 0) }, malformed},
	} {
		file := slices.Clone(whole)
		c.damage(file)
		if _, err := readBolt(file); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
	if _, err := readBolt(whole[:db.pages*db.pageSize-1]); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("a cut file: %v", err)
	}
}

// FuzzBoltFile overwrites part of a sound file, since random bytes would not get past its checksums.
func FuzzBoltFile(f *testing.F) {
	whole, _ := writeBolt(f, 60, 200)
	f.Add(uint16(2058), []byte{0xff})
	f.Fuzz(func(t *testing.T, offset uint16, damage []byte) {
		file := slices.Clone(whole)
		copy(file[int(offset)%len(file):], damage)
		if _, err := readBolt(file); errors.Is(err, io.EOF) {
			t.Error("it read past the end of the file")
		}
	})
}
