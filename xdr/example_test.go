package xdr_test

import (
	"fmt"

	"github.com/hapax-rpc/hapax/xdr"
)

// A File is "struct file { string name<255>; unsigned hyper size; }".
type File struct {
	Name string
	Size uint64
}

func (f *File) EncodeXDR(e *xdr.Encoder) {
	e.String(f.Name, 255)
	e.Uint64(f.Size)
}

func (f *File) DecodeXDR(d *xdr.Decoder) {
	f.Name = d.String(255)
	f.Size = d.Uint64()
}

func Example() {
	b, _ := xdr.Append(nil, &File{Name: "a.txt", Size: 7})
	fmt.Printf("%x\n", b)

	var f File
	fmt.Println(xdr.Unmarshal(b, &f), f)
	fmt.Println(xdr.Unmarshal(b[:10], &f))
	// Output:
	// 00000005612e7478740000000000000000000007
	// <nil> {a.txt 7}
	// xdr: data is cut short
}
