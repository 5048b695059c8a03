// Package capturetest holds the tests of oncrpc/capture. They stand here because
// they read each capture back with "hapax trace", which no library may import.
package capturetest
