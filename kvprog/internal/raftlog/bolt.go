package raftlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
)

// A boltFile reads the file of a bbolt database, and trusts none of it.
//
// bbolt itself cannot be given a damaged file. It believes every length and page
// number, so one flipped bit can send its cursor round a cycle until memory runs out.
// It also takes the older root without a word if the newer is damaged.
type boltFile struct {
	file     io.ReaderAt
	pageSize uint64
	pages    uint64 // the number in use
	root     uint64 // the page at the top of the tree of buckets
}

// The file is a row of pages, in the byte order of the machine that wrote it. A page
// has a header and then a table of elements, which point at keys and values behind it.
const (
	boltHeaderSize  = 16 // page number (8 bytes), kind (2), elements (2), further pages (4)
	boltElementSize = 16
	boltBucketSize  = 16 // root page (8), sequence (8)

	boltBranch = 1 // an element is: offset (4), key's size (4), child page (8)
	boltLeaf   = 2 // an element is: flags (4), offset (4), key's size (4), value's size (4)
)

var (
	native       = binary.NativeEndian
	errMalformed = errors.New("its log has a malformed page")
)

// boltMeta follows the header in each of the first two pages.
type boltMeta struct {
	Magic, Version, PageSize, Flags              uint32
	Root, Sequence, Freelist, Pages, Transaction uint64
	Checksum                                     uint64
}

// openBolt demands both meta pages, and goes by the newer.
func openBolt(file io.ReaderAt, size int64) (*boltFile, error) {
	meta, ok := readBoltMeta(file, 0)
	if !ok {
		return nil, errors.New("page 0 of its log fails its checksum")
	}
	second, ok := readBoltMeta(file, int64(meta.PageSize))
	if !ok {
		return nil, errors.New("page 1 of its log fails its checksum")
	}
	if second.Transaction > meta.Transaction {
		meta = second
	}
	pageSize := uint64(meta.PageSize)
	if uint64(size)/pageSize < meta.Pages {
		return nil, fmt.Errorf("its log was cut short, to %d of %d bytes", size, meta.Pages*pageSize)
	}
	return &boltFile{file: file, pageSize: pageSize, pages: meta.Pages, root: meta.Root}, nil
}

func readBoltMeta(file io.ReaderAt, offset int64) (meta boltMeta, ok bool) {
	data := make([]byte, binary.Size(meta))
	if _, err := file.ReadAt(data, offset+boltHeaderSize); err != nil {
		return meta, false
	}
	hash := fnv.New64a()
	hash.Write(data[:len(data)-hash.Size()])
	_, err := binary.Decode(data, native, &meta)
	return meta, err == nil && meta.Checksum == hash.Sum64() && meta.PageSize > boltHeaderSize
}

// eachRecord visits the records of a bucket in order.
func (b *boltFile) eachRecord(bucket string, visit func(key, value []byte) error) error {
	var found []byte
	err := b.walk(b.root, map[uint64]bool{}, func(name, value []byte) error {
		if string(name) == bucket {
			found = value
		}
		return nil
	})
	if err != nil {
		return err
	}
	if len(found) < boltBucketSize {
		return fmt.Errorf("its log has no bucket %q", bucket)
	}
	root := native.Uint64(found)
	if root == 0 { // a small bucket has its one page in its value
		return b.walkPage(found[boltBucketSize:], map[uint64]bool{}, visit)
	}
	return b.walk(root, map[uint64]bool{}, visit)
}

// walk visits the records under a page. No page is read twice, so the work is in
// proportion to the file.
func (b *boltFile) walk(number uint64, seen map[uint64]bool, visit func(key, value []byte) error) error {
	if number >= b.pages {
		return errMalformed
	}
	offset := int64(number * b.pageSize)
	header := make([]byte, boltHeaderSize)
	if _, err := b.file.ReadAt(header, offset); err != nil {
		return err
	}
	length := 1 + uint64(native.Uint32(header[12:]))
	if native.Uint64(header) != number || length > b.pages-number {
		return errMalformed
	}
	for i := range length {
		if seen[number+i] {
			return fmt.Errorf("its log uses page %d twice", number+i)
		}
		seen[number+i] = true
	}
	page := make([]byte, length*b.pageSize)
	if _, err := b.file.ReadAt(page, offset); err != nil {
		return err
	}
	return b.walkPage(page, seen, visit)
}

func (b *boltFile) walkPage(page []byte, seen map[uint64]bool, visit func(key, value []byte) error) error {
	if len(page) < boltHeaderSize {
		return errMalformed
	}
	kind := native.Uint16(page[8:])
	count := int(native.Uint16(page[10:]))
	if kind != boltBranch && kind != boltLeaf || boltHeaderSize+count*boltElementSize > len(page) {
		return errMalformed
	}

	// bbolt packs the keys and values behind the table, with no gaps, in a page of zeros.
	// That shows a changed count, which would otherwise lose records without a word.
	next := uint64(boltHeaderSize + count*boltElementSize)
	if count == 0 && len(bytes.Trim(page[next:], "\x00")) > 0 {
		return errMalformed
	}
	for i := range count {
		e := boltElementAt(page, kind, i)
		if e.key != next || e.end > uint64(len(page)) {
			return errMalformed
		}
		next = e.end
		var err error
		if kind == boltBranch {
			err = b.walk(e.child, seen, visit)
		} else {
			err = visit(page[e.key:e.value], page[e.value:e.end])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A boltElement has the offsets in its page of a key and a value. A branch's value is empty.
type boltElement struct {
	key, value, end uint64
	child           uint64 // a branch's page
}

func boltElementAt(page []byte, kind uint16, i int) boltElement {
	start := uint64(boltHeaderSize + i*boltElementSize)
	word := func(n uint64) uint64 { return uint64(native.Uint32(page[start+4*n:])) }
	if kind == boltBranch {
		key := start + word(0)
		return boltElement{key: key, value: key + word(1), end: key + word(1), child: native.Uint64(page[start+8:])}
	}
	key := start + word(1)
	return boltElement{key: key, value: key + word(2), end: key + word(2) + word(3)}
}
