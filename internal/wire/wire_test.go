package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/hapax-rpc/hapax/xdr"
)

// split feeds a stream to a Splitter in pieces of the given size.
func split(stream []byte, piece, limit int) (records [][]byte, err error) {
	s := Splitter{Max: limit}
	for data := range slices.Chunk(stream, piece) {
		for len(data) > 0 {
			var record []byte
			record, data, err = s.Next(data)
			if err != nil {
				return records, err
			}
			if record != nil {
				records = append(records, record)
			}
		}
	}
	return records, nil
}

func fragment(stream, body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(stream, uint32(len(body))), body...)
}

func TestAnyFragmentationGivesTheSameRecords(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var stream []byte
		want := make([][]byte, 1+random.IntN(4))
		for i := range want {
			want[i] = make([]byte, random.IntN(41))
			for j := range want[i] {
				want[i][j] = byte(random.Uint32())
			}
			rest := want[i]
			for random.IntN(3) > 0 {
				n := random.IntN(len(rest) + 1)
				stream, rest = fragment(stream, rest[:n]), rest[n:]
			}
			stream = AppendRecord(stream, rest)
		}
		if got, err := split(stream, 1+random.IntN(len(stream)), 40); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%x gave %x, %v", stream, got, err)
		}
	}
}

func TestTheLimitIsOnTheSumOfFragments(t *testing.T) {
	stream := AppendRecord(fragment(nil, make([]byte, 6)), make([]byte, 5))
	if _, err := split(stream[:14], 100, 10); !errors.Is(err, ErrRecordTooLarge) {
		t.Errorf("the marks of 11 bytes gave %v", err)
	}
	if records, err := split(stream, 100, 11); len(records) != 1 {
		t.Errorf("a record at the limit gave %v", err)
	}
}

func TestMemoryFollowsTheBytesReceived(t *testing.T) {
	s := Splitter{Max: 2 << 20}
	s.Next(AppendRecord(nil, make([]byte, 2<<20))[:104])
	if !s.Begun() || len(s.Buffered()) != 100 || cap(s.Buffered()) > 200 {
		t.Errorf("100 bytes hold %d", cap(s.Buffered()))
	}
}

func FuzzSplitter(f *testing.F) {
	f.Add(AppendRecord(fragment(AppendRecord(nil, nil), []byte("ab")), []byte("c")), uint8(2))
	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		whole, wholeErr := split(stream, len(stream)+1, 64)
		pieces, piecesErr := split(stream, int(piece)+1, 64)
		if !reflect.DeepEqual(whole, pieces) || (wholeErr == nil) != (piecesErr == nil) {
			t.Fatalf("whole: %x, %v; in pieces: %x, %v", whole, wholeErr, pieces, piecesErr)
		}
	})
}

// FuzzMessage checks that whatever parses means the same once written and parsed again.
func FuzzMessage(f *testing.F) {
	for _, seed := range []xdr.Marshaler{
		&Call{XID: 1, Cred: Auth{1, []byte("abcde")}, Args: []byte("args")},
		&Reply{Results: []byte("four")},
		&Reply{Status: ProgMismatch, Low: 1, High: 3},
		&Reply{Denied: true, Status: AuthError, Auth: 5},
	} {
		b, _ := xdr.Append(nil, seed)
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		message = message[:len(message)&^3]
		if call, err := ParseCall(message); err == nil {
			b, _ := xdr.Append(nil, &call)
			if again, err := ParseCall(b); err != nil || !reflect.DeepEqual(call, again) {
				t.Fatalf("%+v became %+v, %v", call, again, err)
			}
		}
		if reply, err := ParseReply(message); err == nil {
			b, _ := xdr.Append(nil, &reply)
			if again, err := ParseReply(b); err != nil || !reflect.DeepEqual(reply, again) {
				t.Fatalf("%+v became %+v, %v", reply, again, err)
			}
		}
	})
}

func TestAppendSuccessIsTheGeneralEncoding(t *testing.T) {
	if want, _ := xdr.Append(nil, &Reply{XID: 9}); !bytes.Equal(AppendSuccess(nil, 9), want) {
		t.Errorf("got %x, want %x", AppendSuccess(nil, 9), want)
	}
}

func TestASkippedRecordKeepsOnlyItsXID(t *testing.T) {
	long := bytes.Repeat([]byte("xid!...."), 100)
	for name, first := range map[string][]byte{
		"one fragment":   AppendRecord(nil, long),
		"many fragments": AppendRecord(fragment(fragment(nil, long[:8]), long), long),
	} {
		for _, piece := range []int{1, 5, 10_000} {
			s := Splitter{Max: 10}
			var records []string
			refusals := 0
			for data := range slices.Chunk(AppendRecord(first, []byte("the next")), piece) {
				for len(data) > 0 {
					record, rest, err := s.Next(data)
					data = rest
					if err != nil {
						refusals++
						s.Skip()
					}
					if record != nil {
						records = append(records, string(record))
					}
					if s.Space(100) != nil || cap(s.Buffered()) > s.Max {
						t.Fatalf("%s: a skipped record holds %d bytes", name, cap(s.Buffered()))
					}
				}
			}
			if refusals != 1 || !slices.Equal(records, []string{"xid!", "the next"}) {
				t.Errorf("%s in pieces of %d: %d refusals, and %q", name, piece, refusals, records)
			}
		}
	}
}

func TestARecordIsReadIntoTheMemoryThatGrowGives(t *testing.T) {
	var memory []byte
	s := Splitter{Max: 1000, Grow: func(old []byte, size int) []byte {
		memory = append(make([]byte, 0, size), old...)
		return memory
	}}
	for range 2 {
		s.Next(fragment(nil, make([]byte, 10))[:MarkSize+9])
		if s.Longest() != s.Max || s.Space(2) != nil {
			t.Errorf("with more fragments to come, it may come to %d bytes", s.Longest())
		}
		s.Next(AppendMark([]byte{0}, 90))
		space := s.Space(90)
		if s.Longest() != 100 || len(space) != 90 {
			t.Fatalf("it may come to %d bytes, and has space for %d more", s.Longest(), len(space))
		}
		record, _, _ := s.Next(space)
		if len(record) != 100 || cap(memory) != 100 || &record[10] != &space[0] || &record[0] != &memory[0] {
			t.Fatalf("%d bytes, which are not in the %d that Grow gave", len(record), cap(memory))
		}
	}
}

func TestAuthSysKeepsToItsBounds(t *testing.T) {
	for _, c := range []struct{ machine, gids int }{{MaxMachine, MaxGIDs}, {MaxMachine + 1, 0}, {0, MaxGIDs + 1}} {
		_, err := AuthSys(0, string(make([]byte, c.machine)), 0, 0, make([]uint32, c.gids))
		if fits := c.machine <= MaxMachine && c.gids <= MaxGIDs; fits != (err == nil) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestIsReply(t *testing.T) {
	reply := AppendSuccess(nil, 9)
	call, _ := xdr.Append(nil, &Call{XID: 9})
	if !IsReply(reply[:8]) || IsReply(reply[:7:7]) || IsReply(call) {
		t.Error("a reply is what has eight bytes or more, and its type")
	}
}

func TestTheSignedPartEndsAfterTheCredentialsPadding(t *testing.T) {
	for size := range 6 {
		call := Call{Cred: Auth{Body: make([]byte, size)}}
		var e xdr.Encoder
		call.EncodeSigned(&e)
		if call.SignedSize() != len(e.Bytes()) {
			t.Errorf("a credential of %d bytes: got %d, want %d", size, call.SignedSize(), len(e.Bytes()))
		}
	}
}

func TestACallOfAnotherVersionHasOnlyItsXID(t *testing.T) {
	call := Call{XID: 9, Program: 1, Version: 1, Procedure: 1}
	message, _ := xdr.Append(nil, &call)
	message[11] = Version + 1
	if err := call.Parse(message); !errors.Is(err, ErrVersion) || !reflect.DeepEqual(call, Call{XID: 9}) {
		t.Errorf("got %+v, %v", call, err)
	}
}

func TestReuseLeavesAnUnfinishedRecordAlone(t *testing.T) {
	s := Splitter{Max: 100}
	stream := AppendRecord(nil, []byte("begun, and ended"))
	s.Next(stream[:10])
	s.Reuse(make([]byte, 100))
	if record, _, err := s.Next(stream[10:]); string(record) != "begun, and ended" {
		t.Errorf("got %q, %v", record, err)
	}
}
