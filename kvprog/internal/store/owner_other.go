//go:build !unix

package store

// planHandOver has nothing to do where files inherit their permissions.
func planHandOver(string) (handOver func() error) { return func() error { return nil } }
