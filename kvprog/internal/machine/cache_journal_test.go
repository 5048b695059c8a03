package machine

import (
	"math"
	"testing"

	"github.com/hapax-rpc/hapax/xdr"
)

// storedEvents is a page that stores replies. Each pair is a reply's number and its key.
func storedEvents(replies ...[2]int) []byte {
	var e xdr.Encoder
	for _, r := range replies {
		event := CacheEvent{Kind: STORED, Reply: CachedReply{Number: uint64(r[0]), Key: [16]byte{byte(r[1])}}}
		event.EncodeXDR(&e)
	}
	return e.Bytes()
}

// A machine that loaded such a journal would run a copy again, or break its index.
func TestJournalThatMakesNoSenseIsRefused(t *testing.T) {
	first := storedEvents([2]int{1, 1})
	marks := CacheMarks{Last: 2, Pages: 6, Now: 1, Horizon: 2}
	for name, c := range map[string]struct {
		pages []uint64 // the first holds reply 1
		head  CacheHead
		want  error
	}{
		"a sound one":                {[]uint64{5, 6}, CacheHead{marks, storedEvents([2]int{2, 2})}, nil},
		"page 0":                     {[]uint64{0, 6}, CacheHead{marks, nil}, errBadJournal},
		"a gap":                      {[]uint64{4, 6}, CacheHead{marks, nil}, errBadJournal},
		"no last page":               {[]uint64{4, 5}, CacheHead{marks, nil}, errBadJournal},
		"a clock past its horizon":   {nil, CacheHead{CacheMarks{Now: 1}, nil}, errBadJournal},
		"one number twice":           {[]uint64{6}, CacheHead{marks, storedEvents([2]int{1, 2})}, errBadJournal},
		"one key twice":              {[]uint64{6}, CacheHead{marks, storedEvents([2]int{2, 1})}, errBadJournal},
		"a number that is not given": {[]uint64{6}, CacheHead{marks, storedEvents([2]int{3, 2})}, errBadJournal},
	} {
		m := New(nil, Marks{})
		load := func() error {
			events := first
			for _, number := range c.pages {
				if err := m.LoadPage(number, events); err != nil {
					return err
				}
				events = nil
			}
			return m.LoadCacheHead(c.head)
		}
		if err := load(); err != c.want {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func FuzzLoadCache(f *testing.F) {
	stored, _ := xdr.Append(nil, &CacheEvent{Kind: STORED, Reply: CachedReply{Number: 1, Value: []byte("v")}})
	removed, _ := xdr.Append(nil, &CacheEvent{Kind: REMOVED, Number: 1})
	f.Add(stored, removed)
	f.Add(removed, stored)
	f.Fuzz(func(t *testing.T, closed, open []byte) {
		m := New(noPages{}, Marks{})
		marks := CacheMarks{Last: math.MaxUint32, Pages: 1, Horizon: math.MaxUint64}
		if m.LoadPage(1, closed) != nil || m.LoadCacheHead(CacheHead{Marks: marks, OpenPage: open}) != nil {
			return
		}
		// Whatever loads must also expire without a trace.
		for r := (Result{Number: 1}); r.Number == 1; {
			m.Apply(&Command{Kind: AGE_CACHE, Horizon: marks.Horizon}, &r)
		}
		if u := m.Usage().Cache; u.Entries != 0 || u.Bytes != 0 || len(m.CacheHead().OpenPage) != 0 {
			t.Errorf("%+v remains", u)
		}
	})
}

type noPages struct{ Storage }

func (noPages) SavePage(uint64, []byte) {}
func (noPages) DeletePage(uint64, int)  {}
