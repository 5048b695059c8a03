// Package envelope is the wire protocol of package once, generated from once.x, and
// what a tool needs to see the call inside an envelope.
package envelope

//go:generate go run ../../cmd/hapax-gen --out once_gen.go once.x

import (
	_ "embed"
	"encoding/binary"
	"hash/crc32"

	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/xdr"
)

// Spec is the text of once.x.
//
//go:embed once.x
var Spec string

// Proc names one of the envelope's procedures, such as ONCE_CALL.
func Proc(procedure uint32) oncrpc.Proc {
	return oncrpc.Proc{Program: ONCE_PROG, Version: ONCE_V1, Procedure: procedure}
}

// checkSize is the size of the check that ends all arguments and results.
const checkSize = 4

// Seal fills in the check of encoded arguments or results.
func Seal(encoded []byte) {
	end := len(encoded) - checkSize
	binary.BigEndian.PutUint32(encoded[end:], crc32.ChecksumIEEE(encoded[:end]))
}

// Intact reports whether encoded arguments or results have the right check.
func Intact(encoded []byte) bool {
	end := len(encoded) - checkSize
	return end >= 0 && binary.BigEndian.Uint32(encoded[end:]) == crc32.ChecksumIEEE(encoded[:end])
}

// DecodeCall decodes the arguments of ONCE_CALL. The inner arguments are a view of args.
func DecodeCall(args []byte) (OnceCallArgs, error) {
	var call OnceCallArgs
	err := Decode(args, &call)
	return call, err
}

// DecodeOutcome decodes the results of ONCE_CALL. The inner results are a view of results.
func DecodeOutcome(results []byte) (OnceOutcome, error) {
	var reply OnceCallReply
	err := Decode(results, &reply)
	return reply.Outcome, err
}

// Decode decodes any arguments or results, whose opaques become views of encoded.
func Decode(encoded []byte, v xdr.Unmarshaler) error {
	var d xdr.Decoder
	d.Reset(encoded)
	d.Borrow()
	v.DecodeXDR(&d)
	return d.Err()
}

// Inner names the procedure that c carries.
func (c *OnceCallArgs) Inner() oncrpc.Proc {
	return oncrpc.Proc{Program: c.Prog, Version: c.Vers, Procedure: c.Proc}
}

// Failed returns the outcome which says that the inner call got err.
func Failed(err *oncrpc.Error) OnceOutcome {
	failure := OnceError{Stat: uint32(err.Status), Low: err.Low, High: err.High, Auth: uint32(err.Auth)}
	return OnceOutcome{Status: ONCE_FAILED, Failure: failure}
}

// Err returns e as the error that the inner call got.
func (e OnceError) Err() *oncrpc.Error {
	return &oncrpc.Error{Status: oncrpc.Status(e.Stat), Low: e.Low, High: e.High, Auth: oncrpc.AuthStatus(e.Auth)}
}
