package tagged_test

import (
	"fmt"

	"github.com/hapax-rpc/hapax/xdr"
	"github.com/hapax-rpc/hapax/xdr/tagged"
)

// The methods of a Value are also what an RPC client takes:
//
//	client.Call(ctx, proc, tagged.Of(args).EncodeXDR, tagged.Of(&result).DecodeXDR)
func Example() {
	type Reading struct {
		Status  int32   `xdr:"union"`
		Celsius float32 `xdr:"unioncase=0"`
		Fault   string  `xdr:"unioncase=1,max=80"`
	}
	b, err := xdr.Append(nil, tagged.Of(Reading{Status: 1, Fault: "cold"}))
	fmt.Printf("%x %v\n", b, err)

	var r Reading
	err = xdr.Unmarshal(b, tagged.Of(&r))
	fmt.Println(r.Fault, err)

	err = xdr.Unmarshal([]byte{0, 0, 0, 7}, tagged.Of(&r))
	fmt.Printf("%+v %v\n", r, err)
	// Output:
	// 0000000100000004636f6c64 <nil>
	// cold <nil>
	// {Status:7 Celsius:0 Fault:} <nil>
}
