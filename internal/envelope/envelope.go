// Package envelope is the wire protocol of package once, generated from once.x, and
// what a tool needs to see the call inside an envelope.
package envelope

//go:generate go run ../../cmd/hapax-gen --out once_gen.go once.x

import (
	_ "embed"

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

// DecodeCall decodes the arguments of ONCE_CALL. The inner arguments are a view of args.
func DecodeCall(args []byte) (OnceCallArgs, error) {
	var call OnceCallArgs
	err := borrow(args, &call)
	return call, err
}

// DecodeAnswer decodes the results of ONCE_CALL. The inner results are a view of results.
func DecodeAnswer(results []byte) (OnceAnswer, error) {
	var answer OnceAnswer
	err := borrow(results, &answer)
	return answer, err
}

func borrow(encoded []byte, v xdr.Unmarshaler) error {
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

// Failed returns the answer which says that the inner call got err.
func Failed(err *oncrpc.Error) OnceAnswer {
	failure := OnceError{Stat: uint32(err.Status), Low: err.Low, High: err.High, Auth: uint32(err.Auth)}
	return OnceAnswer{Status: ONCE_FAILED, Failure: failure}
}

// Err returns e as the error that the inner call got.
func (e OnceError) Err() *oncrpc.Error {
	return &oncrpc.Error{Status: oncrpc.Status(e.Stat), Low: e.Low, High: e.High, Auth: oncrpc.AuthStatus(e.Auth)}
}
