package kvprog

//go:generate go run ../cmd/hapax gen --out kv_gen.go kv.x
