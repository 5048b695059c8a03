// Package chaos has only tests and benchmarks: those of a cluster of real processes.
package chaos
