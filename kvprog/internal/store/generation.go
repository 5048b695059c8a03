package store

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2"

	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
)

// A data directory's store is the database store-N with the highest N. A new
// generation is built aside and takes over by one rename, so a crash leaves
// either all of the old state or all of the new.
const (
	generationPrefix = "store-"
	unfinishedName   = generationPrefix + "new"
)

func generationName(n int) string { return generationPrefix + strconv.Itoa(n) }

func newestGeneration(names []string) (newest int) {
	for _, name := range names {
		if n, _ := strconv.Atoi(strings.TrimPrefix(name, generationPrefix)); name == generationName(n) {
			newest = max(newest, n)
		}
	}
	return newest
}

// current names the generation that is in force.
func (d *directory) current() (string, error) {
	names, err := d.fs.List(d.path)
	n := newestGeneration(names)
	if err == nil && n == 0 {
		err = errors.New("its database (" + generationPrefix + "*) is missing")
	}
	if err != nil {
		return "", d.failToRead(err)
	}
	return generationName(n), nil
}

// sweep removes what crashes have left: every generation but keep, and then the
// pending format files that vouch for them being leftovers.
func (d *directory) sweep(keep string) error {
	names, err := d.fs.List(d.path)
	if err != nil {
		return err
	}
	for _, name := range names {
		if name != keep && (name == unfinishedName || newestGeneration([]string{name}) > 0) {
			err = errors.Join(err, d.fs.RemoveAll(d.join(name)))
		}
	}
	if err := errors.Join(err, pebbledb.SyncDir(d.fs, d.path)); err != nil {
		return err
	}
	for _, name := range []string{creatingFile, restoringFile} {
		if slices.Contains(names, name) {
			err = errors.Join(err, d.fs.Remove(d.join(name)))
		}
	}
	return err
}

// A loader fills a new generation.
type loader struct {
	db    *pebbledb.DB
	batch *pebble.Batch
}

func (l *loader) set(key, value []byte) error {
	l.batch.Set(key, value, nil)
	if l.batch.Len() < maxBatchBytes {
		return nil
	}
	return l.flush()
}

func (l *loader) flush() error {
	full := l.batch
	l.batch = l.db.NewBatch()
	return l.db.Commit(full, false)
}

// buildGeneration makes the next generation, closed and in force, and names it.
func (d *directory) buildGeneration(fill func(*loader) error) (string, error) {
	names, err := d.fs.List(d.path)
	if err := errors.Join(err, d.fs.RemoveAll(d.join(unfinishedName))); err != nil {
		return "", err
	}
	db, err := d.openDatabase(unfinishedName, pebbledb.Create)
	if err != nil {
		return "", err
	}
	l := &loader{db, db.NewBatch()}
	err = fill(l)
	if err == nil {
		err = l.flush()
	}
	err = cmp.Or(err, db.Close()) // closing syncs
	if err != nil {
		d.fs.RemoveAll(db.Path)
		return "", err
	}
	name := generationName(newestGeneration(names) + 1)
	if err := d.rename(unfinishedName, name); err != nil {
		return "", d.failure.Set(err) // which generation is in force is no longer known
	}
	return name, nil
}
