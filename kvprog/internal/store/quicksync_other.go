//go:build !linux

package store

import "github.com/cockroachdb/pebble/v2/vfs"

func withQuickSync(f vfs.File) vfs.File { return f }
