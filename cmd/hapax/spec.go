package main

import "github.com/hapax-rpc/hapax/cmd/internal/gencmd"

// specVar defines -D and -I, for a command that reads .x files.
var specVar = gencmd.DefineSpec
