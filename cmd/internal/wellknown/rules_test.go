package wellknown

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/hapax-rpc/hapax/cmd/internal/tshark"
	"github.com/hapax-rpc/hapax/internal/envelope"
	"github.com/hapax-rpc/hapax/internal/testenv"
)

func encode(values ...uint32) []byte {
	b, _ := binary.Append(nil, binary.BigEndian, values)
	return b
}

func TestCallsAndReplies(t *testing.T) {
	const a, b = 'a' << 24, 'b' << 24
	for _, c := range []struct {
		program, version, procedure uint32
		args, results               []byte
		want                        string
	}{
		{nfs, 2, 11, slices.Concat(make([]byte, 32), encode(1, a), make([]byte, 32), encode(1, b)), encode(2), "3 [a b] NFSERR_NOENT 2"},
		{nfs, 3, 15, encode(4, 1, 4, 2, 1, b), encode(10008), "3 [b] NFS3ERR_JUKEBOX 3"},
		{nfs, 3, 3, encode(4, 1, 9, a), encode(12345), "1 [] NFS3ERR_12345 1"},
		{nfs, 4, 1, encode(0, 0, 2, 24, 9999), nil, "2 []  0"},
		{mountd, 3, 1, encode(1, a), encode(13), "1 [a] MNT3ERR_ACCES 1"},
		{nlockmgr, 4, 2, nil, encode(3, 0, 1), "3 [] NLM4_DENIED 1"},
		{portmapper, 2, 1, encode(nfs, 3, 6, 2049), encode(0), "3 [nfs] FALSE 2"},
		{portmapper, 2, 5, nil, nil, "2 []  0"},
		{portmapper, 2, 1, nil, nil, "3 []  0"},
		{kv, 3, 2, encode(1, 2, 3, 4, 0, 0, 1, 99, 1, a), nil, "3 []  0"},
		{kv, 3, 2, encode(1, 2, 3, 4, 0, 0, 1, 3, 1, a), encode(12), "3 [a] KV_STALE 3"},
	} {
		rules := Lookup(c.program, c.version, c.procedure)
		var call Call
		rules.ReadCall(c.args, &call)
		reply := rules.ReadReply(c.results)
		if got := fmt.Sprintf("%d %s %s %d", call.Effect, call.Names, reply.Status, reply.Outcome); got != c.want {
			t.Errorf("%s: got %q, want %q", Procedure(c.program, c.version, c.procedure), got, c.want)
		}
	}
}

// One Call reads them all, as in a capture.
func TestSlotsAndNames(t *testing.T) {
	sequence, lookup := encode(opSequence, 1, 2, 3, 4, 9, 0, 0, 0), encode(15, 1, 'a'<<24)
	compound := func(count uint32, operations ...[]byte) []byte {
		return append(encode(0, 1, count), slices.Concat(operations...)...)
	}
	rules := Lookup(nfs, 4, 1)
	var call Call
	for _, c := range []struct {
		name              string
		args              []byte
		sequence          uint64
		operations, names int
		effect            Effect
	}{
		{"a slot", compound(2, sequence, lookup), 9, 2, 1, Reads},
		{"a SEQUENCE that is not first", compound(2, lookup, sequence), 0, 2, 1, Reads},
		{"a SEQUENCE that is cut short", compound(1, sequence[:28]), 0, 1, 0, Unknown},
		{"a name that is cut short", compound(1, lookup[:8]), 0, 1, 0, Unknown},
		{"a number that no operation has", compound(2, encode(1), lookup), 0, 1, 0, Unknown},
		{"a write after many reads", compound(101, slices.Repeat(lookup, 100), encode(28, 1, 'a'<<24)), 0, maxShown, maxShown, Changes},
	} {
		rules.ReadCall(c.args, &call)
		if call.Slot.Sequence != c.sequence || len(call.Operations) != c.operations || len(call.Names) != c.names || call.Effect != c.effect {
			t.Errorf("%s: got %+v", c.name, call)
		}
	}
}

func TestResultOfSequence(t *testing.T) {
	const noEntry, badSession, remove = 2, 10052, 28
	rules := Lookup(nfs, 4, 1)
	if got := rules.ReadReply(encode(badSession, 0, 1, opSequence, badSession)); got.Outcome != Refused {
		t.Errorf("a failed SEQUENCE is %+v", got)
	}
	if got := rules.ReadReply(encode(0, 0, 2, opSequence, 0, 1, 2, 3, 4, 9, 0, 0, 0, 0, remove, 0)); !slices.Equal(got.Essence, encode(remove, 0)) {
		t.Errorf("the essence is %x", got.Essence)
	}
	if got := rules.ReadReply(encode(0, 0, 2, opSequence, 0, 1)); len(got.Essence) > 0 {
		t.Errorf("the essence of a reply that is cut short is %x", got.Essence)
	}
	if got := rules.ReadReply(encode(noEntry, 0, 1, remove, noEntry)); got.Outcome != AlreadyDone {
		t.Errorf("a failed REMOVE with no SEQUENCE is %+v", got)
	}
}

func TestEnvelopesWithNothingInside(t *testing.T) {
	if _, _, _, ok := OpenCall(envelope.Proc(envelope.ONCE_OPEN), make([]byte, 40)); ok {
		t.Error("ONCE_OPEN was opened")
	}
	if _, _, _, ok := OpenCall(envelope.Proc(envelope.ONCE_CALL), make([]byte, 36)); ok {
		t.Error("a call that ends before its arguments was opened")
	}
	if _, own, ok := OpenReply(encode(uint32(envelope.ONCE_STALE), 0)); ok || own.Outcome != Refused {
		t.Errorf("ONCE_STALE is %+v, %v", own, ok)
	}
	if inner, _, _ := OpenReply(encode(uint32(envelope.ONCE_OK))); inner != nil {
		t.Errorf("a reply that ends after its status holds %x", inner)
	}
}

func TestAnArrayEndsWithItsBytes(t *testing.T) {
	var c Call
	c.d.Reset(encode(1000, 1, 2))
	reads := 0
	array(word, func(*Call) { reads++ })(&c)
	if reads > 3 {
		t.Errorf("%d elements were read from two words", reads)
	}
}

func TestEveryProcedureHasAnEffect(t *testing.T) {
	for k := range rules {
		for number := range uint32(24) {
			name := Procedure(k.program, k.version, number)
			carries := slices.Contains([]string{"", "CALLIT", "BCAST", "INDIRECT", "ONCE_CALL", "GETXATTRDIR"}, name)
			if !carries && Lookup(k.program, k.version, number).effect == Unknown {
				t.Errorf("%v: %s has none", k, name)
			}
		}
	}
}

// sample returns arguments of op whose words are all fill, so that 1 takes the other arm of each union.
func sample(op *operation, fill uint32) []byte {
	var c Call
	plenty := slices.Repeat(encode(fill), 400)
	c.d.Reset(plenty)
	op.args.read(&c)
	return plenty[:len(plenty)-len(c.d.Rest())]
}

// If tshark finds the LOOKUP that follows an operation, the two agree on where that ends.
func TestLayoutsAgreeWithTshark(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "operations.pcap")
	file, err := os.Create(path)
	testenv.Check(t, err)
	defer file.Close()
	w := pcapgo.NewWriter(file)
	w.WriteFileHeader(1<<16, layers.LinkTypeRaw)
	var names, want []string
	for code, op := range nfs4Operations {
		for fill := range uint32(2) {
			if op.name == "" {
				continue
			}
			call := slices.Concat(encode(uint32(len(want)), 0, 2, nfs, 4, 1, 0, 0, 0, 0, 0, 2, 2, uint32(code)), sample(&op, fill), encode(15, 1, 'z'<<24))
			packet := gopacket.NewSerializeBuffer()
			ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: []byte{127, 0, 0, 1}, DstIP: []byte{127, 0, 0, 1}}
			gopacket.SerializeLayers(packet, gopacket.SerializeOptions{FixLengths: true}, ip, &layers.UDP{SrcPort: 900, DstPort: 2049}, gopacket.Payload(call))
			w.WritePacket(gopacket.CaptureInfo{Length: len(packet.Bytes()), CaptureLength: len(packet.Bytes())}, packet.Bytes())
			names = append(names, fmt.Sprint(op.name, "/", fill))
			want = append(want, fmt.Sprint(code, ",15"))
		}
	}
	got := tshark.Reader{Capture: path}.Fields(t, "frame", "nfs.opcode")
	if len(got) != len(want) {
		t.Fatalf("tshark read %d calls of %d", len(got), len(want))
	}
	for i := range want {
		if got[i] != want[i] && !slices.Contains(tsharkDiffers, names[i]) {
			t.Errorf("%s: tshark reads the operations %s", names[i], got[i])
		}
	}
}

// Tshark 4.0 looks inside the attributes of the first line, and lists the bits of EXCHANGE_ID as operations.
// It does not read the next three operations, and reads WRITE_SAME otherwise than RFC 7862.
var tsharkDiffers = strings.Fields(`CREATE/1 NVERIFY/1 OPEN/1 SETATTR/1 VERIFY/1 EXCHANGE_ID/1
	GET_DIR_DELEGATION/0 GET_DIR_DELEGATION/1 SET_SSV/0 SET_SSV/1 WANT_DELEGATION/0 WANT_DELEGATION/1 WRITE_SAME/0 WRITE_SAME/1`)

func TestLongStatusNamesAgreeWithTshark(t *testing.T) {
	testenv.Long(t)
	ours := map[string]*statuses{"nfs.status2": nfs2Statuses, "nfs.status3": nfs3Statuses, "nfs.nfsstat4": nfs4Statuses}
	compared := 0
	for _, line := range tshark.Run(t, "-G", "values") {
		f := strings.Split(line, "\t")
		if f[0] != "V" || ours[f[1]] == nil {
			continue
		}
		code, _ := strconv.ParseUint(f[2], 0, 32)
		if reply, known := ours[f[1]].failures[uint32(code)]; known {
			compared++
			_, theirs, _ := strings.Cut(f[3], "ERR_")
			fromADraft := code == 10030 || code == 10057 // tshark's names
			if !strings.HasSuffix(reply.Status, "_"+theirs) && !fromADraft {
				t.Errorf("%d is %s, and to tshark %s", code, reply.Status, f[3])
			}
		}
	}
	if compared < 140 {
		t.Errorf("compared only %d", compared)
	}
}

func FuzzRules(f *testing.F) {
	f.Add(encode(0, 1, 3, 53, 1, 2, 3, 4, 1, 0, 0, 1, 24, 28, 1, 'a'<<24))
	f.Fuzz(func(t *testing.T, b []byte) {
		var c Call
		for _, table := range rules {
			for name, r := range table {
				r.ReadCall(b, &c)
				if c.Effect == 0 || len(c.Operations) > maxShown || len(c.Essence) > len(b) || len(r.ReadReply(b).Essence) > len(b) {
					t.Errorf("%s: %+v", name, c)
				}
			}
		}
		OpenCall(envelope.Proc(envelope.ONCE_CALL), b)
		OpenReply(b)
	})
}
