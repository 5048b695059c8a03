package record

import (
	"errors"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/xdr"
)

func encode(t *testing.T, v xdr.Marshaler) []byte {
	encoded, err := xdr.Append(nil, v)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

// Directories and backups outlive releases, so the keys are these bytes for ever.
func TestKeys(t *testing.T) {
	id := [16]byte([]byte("sixteen-byte-id."))
	for want, got := range map[string][]byte{
		"ccsixteen-byte-id.":                 ClientKey(nil, machine.ClientID{ID: id}),
		"cssixteen-byte-id.":                 ClientKey(nil, machine.SessionID(id)),
		"cssixteen-byte-id.\x00\x00\x01\x02": SlotKey(nil, machine.SessionID(id), 0x102),
		"d\x00\x00\x00\x00\x00\x00\x01\x02":  PageKey(nil, 0x102),
		"e":                                  CacheHeadKey(),
		"kname":                              EntryKey(nil, "name"),
		"m":                                  MarksKey(),
		"xname":                              LabelKey("name"),
	} {
		if string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestClientAndItsSlotLoad(t *testing.T) {
	m := machine.New(nil, machine.Marks{})
	id := machine.ClerkID(7)
	err := errors.Join(
		LoadClient(m, ClientKey(nil, id), encode(t, &machine.Client{Slots: 1})),
		LoadClient(m, SlotKey(nil, id, 0), encode(t, &machine.Slot{Seq: 1, Value: []byte("abc")})))
	if u := m.Usage(); err != nil || u.Clerks != 1 || u.ReplyBytes != 3 {
		t.Errorf("got %+v, %v", u, err)
	}
}

func TestMalformedKeyIsRefused(t *testing.T) {
	client := encode(t, &machine.Client{Slots: 1})
	head := encode(t, new(machine.CacheHead))
	for _, c := range []struct {
		load  func(m *machine.Machine, key, value []byte) error
		key   string
		value []byte
	}{
		{LoadClient, "c", client},
		{LoadClient, "ccsixteen-byte-id.!", client},
		{LoadClient, "c?sixteen-byte-id.", client},
		{LoadCache, "d", head},
		{LoadCache, "dnine-byte", nil},
		{LoadCache, "e!", head},
	} {
		err := c.load(machine.New(nil, machine.Marks{}), []byte(c.key), c.value)
		if err == nil || !strings.Contains(err.Error(), "malformed key") {
			t.Errorf("%q got %v", c.key, err)
		}
	}
}
