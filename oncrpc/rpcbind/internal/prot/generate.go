// Package prot is the wire protocol of the portmapper, generated from prot.x.
package prot

//go:generate go run ../../../../cmd/hapax-gen --out prot_gen.go prot.x
