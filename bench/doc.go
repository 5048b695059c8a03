// Bench measures hapax against libtirpc, libntirpc, Redis and a floor that does nothing
// but answer, on the loopback address. README.md has the method.
//
//	go run ./bench
//
// It shares no code with hapax, and knows it only by kv.x and its command line.
package main
