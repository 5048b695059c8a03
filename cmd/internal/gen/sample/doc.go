// Package sample is the generator's output for every kind of type, kept here to be tested.
package sample

//go:generate go run ../../../hapax-gen --out sample_gen.go portable.x dialect.x
