// Package gencmd is the command line that "hapax gen" and hapax-gen share.
// Whatever it imports ends up in the go.mod of everyone who generates code.
package gencmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hapax-rpc/hapax/cmd/internal/gen"
	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/lua"
)

// Description is the help above the flags.
const Description = `Generate Go types, codecs, a client and a server interface from .x files,
or with --lang lua a Wireshark dissector.

The files together make one spec, and give one output file. They need no C
preprocessor. After a mistake in them nothing is written.`

// Flags say what to generate.
type Flags struct {
	spec     idl.Options
	lang     language
	pkg, out string
	ports    []string
}

// A language is the value of --lang.
type language string

func (l *language) String() string { return string(*l) }
func (l *language) Type() string   { return "go|lua" }

func (l *language) Set(text string) error {
	*l = language(strings.ToLower(text))
	if *l != "go" && *l != "lua" {
		return errors.New("want one of go, lua")
	}
	return nil
}

// Define adds the generator's flags to set.
func (f *Flags) Define(set *pflag.FlagSet) {
	f.lang = "go"
	set.Var(&f.lang, "lang", "the language to write")
	set.StringSliceVar(&f.ports, "port", nil, "with --lang lua, also dissect port `N` as RPC (repeatable)")
	set.StringVar(&f.pkg, "package", os.Getenv("GOPACKAGE"), "the Go package's `NAME`; under go generate, the current one")
	set.StringVar(&f.out, "out", "-", "the `FILE` to write, or - for standard output")
	DefineSpec(set, &f.spec)
}

// DefineSpec adds -D and -I to set, for any command that reads .x files.
func DefineSpec(set *pflag.FlagSet, opts *idl.Options) {
	set.StringArrayVarP(&opts.Defines, "define", "D", nil, "define a macro for the .x files, as `NAME[=VALUE]` (repeatable)")
	set.StringArrayVarP(&opts.IncludeDirs, "include-dir", "I", nil, "look for #include files in `DIR` too (repeatable)")
}

// Run generates one file from the .x files.
func (f *Flags) Run(files []string, stdout io.Writer) error {
	if strings.EqualFold(filepath.Ext(f.out), ".x") {
		return fmt.Errorf("--out %s would overwrite a .x file: name the file to generate", f.out)
	}
	spec, err := idl.Load(files, f.spec)
	if err != nil {
		return err
	}
	if len(spec.Defs) == 0 {
		return fmt.Errorf("nothing is defined in %s: is it empty, or does it need a -D?", strings.Join(files, ", "))
	}
	generate := f.goCode
	if f.lang == "lua" {
		generate = f.dissector
	}
	code, err := generate(spec)
	if err != nil {
		return err
	}
	if f.out == "-" {
		_, err = stdout.Write(code)
		return err
	}
	return os.WriteFile(f.out, code, 0o666)
}

func (f *Flags) goCode(spec *idl.Spec) ([]byte, error) {
	switch {
	case len(f.ports) > 0:
		return nil, errors.New("--port is for a dissector: add --lang lua")
	case f.pkg == "":
		return nil, errors.New("name the Go package with --package")
	}
	dir := filepath.Dir(f.out) // for standard output, the current directory
	return gen.Go(spec, f.pkg, gen.Declared(dir, f.pkg)...)
}

func (f *Flags) dissector(spec *idl.Spec) ([]byte, error) {
	var ports []uint16
	for _, text := range f.ports {
		base := 10
		digits, hex := strings.CutPrefix(strings.ToLower(text), "0x")
		if hex {
			base = 16
		}
		port, err := strconv.ParseUint(digits, base, 16)
		if err != nil || port == 0 {
			return nil, fmt.Errorf("--port %q: want a number from 1 to 65535", text)
		}
		ports = append(ports, uint16(port))
	}
	return lua.Generate(spec, ports)
}
