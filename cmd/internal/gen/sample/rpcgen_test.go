package sample

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/xdr"
)

func run(t *testing.T, input []byte, program string, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return out
}

func buildPeer(t *testing.T) string {
	rpcgen, cc := testenv.Tool(t, "rpcgen"), testenv.Tool(t, "cc")
	headers, dir := testenv.File(t, "/usr/include/tirpc"), t.TempDir()
	for flag, name := range map[string]string{"-h": "portable.h", "-c": "codecs.c"} {
		if err := os.WriteFile(filepath.Join(dir, name), run(t, nil, rpcgen, flag, "portable.x"), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	peer := filepath.Join(dir, "peer")
	run(t, nil, cc, "-o", peer, "-I", headers, "-I", dir, "testdata/peer.c", filepath.Join(dir, "codecs.c"), "-ltirpc")
	return peer
}

func TestAgainstRpcgen(t *testing.T) {
	peer := buildPeer(t)

	t.Run("the same value gives the same bytes", func(t *testing.T) {
		want, theirs := example(), run(t, nil, peer, "write")
		if ours := encode(t, &want); !bytes.Equal(ours, theirs) {
			t.Errorf("Go wrote %x\n C wrote %x", ours, theirs)
		}
		var got Everything
		if err := xdr.Unmarshal(theirs, &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Go read %+v, %v", got, err)
		}
	})

	t.Run("each reads what the other writes", func(t *testing.T) {
		var values []Everything
		var ours []byte
		for seed := range 300 {
			values = append(values, anyEverything.Example(seed))
			ours = append(ours, encode(t, &values[seed])...)
		}
		theirs := run(t, ours, peer, "copy")
		if !bytes.Equal(ours, theirs) {
			t.Error("C wrote other bytes than it read")
		}
		var d xdr.Decoder
		d.Reset(theirs)
		var got Everything // reused, so anything left of the last value shows
		for seed, want := range values {
			got.DecodeXDR(&d)
			if d.Err() != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: %v\n got %+v\nwant %+v", seed, d.Err(), got, want)
			}
		}
	})
}
