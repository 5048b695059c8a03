// Package record lays the state of the KV machine out as sorted keys and values.
// A data directory and a backup hold the same records.
package record

import (
	"encoding/binary"
	"fmt"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/xdr"
)

// The first byte of a record's key says what it is. The values are the XDR
// types of machine.x. PageTag and CacheHeadTag are of format 2, and the rest of format 1.
const (
	ClientTag    = 'c' // 'c' or 's', and 16 bytes of id: a client. With 4 bytes of index more: its slot.
	PageTag      = 'd' // 8 bytes of number: a closed page of the stored cache's journal
	CacheHeadTag = 'e' // nothing more: the head of the stored cache
	EntryTag     = 'k' // the user's key: an entry
	MarksTag     = 'm' // nothing more: the marks
	LabelTag     = 'x' // a name: plain text about this directory, which no backup carries

	clientKeyLen = 1 + 1 + 16
)

// A Visitor is shown one record. It must copy what it keeps.
type Visitor func(key, value []byte) error

// MarksKey returns the key of the marks.
func MarksKey() []byte { return []byte{MarksTag} }

// LabelKey returns the key of a label.
func LabelKey(name string) []byte { return append([]byte{LabelTag}, name...) }

// EntryKey appends to dst the key of the record for a user's key.
func EntryKey(dst []byte, key string) []byte { return append(append(dst, EntryTag), key...) }

// ClientKey appends to dst the key of a client.
func ClientKey(dst []byte, id machine.ClientID) []byte {
	kind := byte('c')
	if id.Session {
		kind = 's'
	}
	return append(append(dst, ClientTag, kind), id.ID[:]...)
}

// SlotKey appends to dst the key of a client's slot.
func SlotKey(dst []byte, id machine.ClientID, index uint32) []byte {
	return binary.BigEndian.AppendUint32(ClientKey(dst, id), index)
}

// CacheHeadKey returns the key of the cache's head. A store has that record from its
// first cached reply on.
func CacheHeadKey() []byte { return []byte{CacheHeadTag} }

// PageKey appends to dst the key of a page.
func PageKey(dst []byte, number uint64) []byte {
	return binary.BigEndian.AppendUint64(append(dst, PageTag), number)
}

// IsSession reports whether key is that of a session or of a session's slot.
func IsSession(key []byte) bool { return len(key) > 1 && key[0] == ClientTag && key[1] == 's' }

// LoadClient gives m a client or a slot. A client's key sorts before its slots'.
func LoadClient(m *machine.Machine, key, value []byte) error {
	if len(key) != clientKeyLen && len(key) != clientKeyLen+4 || key[1] != 'c' && key[1] != 's' {
		return fmt.Errorf("a client has the malformed key %q", key)
	}
	id := machine.ClientID{Session: IsSession(key), ID: [16]byte(key[2:])}
	if len(key) == clientKeyLen {
		var c machine.Client
		if err := xdr.Unmarshal(value, &c); err != nil {
			return err
		}
		return m.LoadClient(id, c)
	}
	var s machine.Slot
	if err := xdr.Unmarshal(value, &s); err != nil {
		return err
	}
	return m.LoadSlot(id, binary.BigEndian.Uint32(key[clientKeyLen:]), s)
}

// IsCache reports whether key is that of a page or of the head of the stored cache.
func IsCache(key []byte) bool { return key[0] == PageTag || key[0] == CacheHeadTag }

// LoadCache gives m a page or the head of the stored cache. The pages' keys sort first.
func LoadCache(m *machine.Machine, key, value []byte) error {
	switch {
	case key[0] == PageTag && len(key) == 1+8:
		return m.LoadPage(binary.BigEndian.Uint64(key[1:]), value)
	case key[0] != CacheHeadTag || len(key) != 1:
		return fmt.Errorf("a record of the cache has the malformed key %.40q", key)
	}
	var head machine.CacheHead
	if err := xdr.Unmarshal(value, &head); err != nil {
		return err
	}
	return m.LoadCacheHead(head)
}

// DecodeEntry returns an entry whose Value points into value.
func DecodeEntry(value []byte) (e machine.Entry, err error) {
	var d xdr.Decoder
	d.Reset(value)
	d.Borrow()
	e.DecodeXDR(&d)
	return e, d.Err()
}
