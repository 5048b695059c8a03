package gencmd

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func run(args string, stdout io.Writer) error {
	var flags Flags
	set := pflag.NewFlagSet("gen", pflag.ContinueOnError)
	flags.Define(set)
	if err := set.Parse(strings.Fields(args)); err != nil {
		return err
	}
	return flags.Run(set.Args(), stdout)
}

func TestFlags(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("GOPACKAGE", "")
	for name, text := range map[string]string{"p.x": "program P { version V { void F(void) = 1; } = 1; } = 1;", "empty.x": ""} {
		if err := os.WriteFile(name, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	for args, want := range map[string]string{
		"--lang LUA --port 0X10,010 p.x": "local ports = {16, 10}",
		"--lang c p.x":                   "want one of go, lua",
		"--lang lua --port 0 p.x":        "from 1 to 65535",
		"--package p --port 1 p.x":       "add --lang lua",
		"--package p --out P.X p.x":      "would overwrite",
		"--package p empty.x":            "nothing is defined",
		"p.x":                            "--package",
	} {
		var out strings.Builder
		err := run(args, &out)
		if got := fmt.Sprint(err, out.String()); !strings.Contains(got, want) {
			t.Errorf("%s: no %q in %.200q", args, want, got)
		}
	}
}
