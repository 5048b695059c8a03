package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/gen"
	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/cmd/internal/lua"
)

func init() { register(newGenCommand) }

type genFlags struct {
	spec           idl.Options
	lang, pkg, out string
	ports          []string
}

func newGenCommand() *cobra.Command {
	var f genFlags
	cmd := &cobra.Command{
		Use:   "gen [flags] FILE.x...",
		Short: "Generate Go code or a Wireshark dissector from .x files",
		Long: `Generate Go types, codecs, a client and a server interface from .x files,
or with --lang lua a Wireshark dissector.

The files together make one spec, and give one output file. They need no C
preprocessor. After a mistake in them nothing is written.`,
		Example: `  hapax gen --package mount --out mount_gen.go /usr/include/rpcsvc/mount.x
  hapax gen --package key -D MAXNETNAMELEN=255 /usr/include/rpcsvc/key_prot.x
  hapax gen --lang lua --port 7411 --out kv.lua kv.x`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions([]string{"x"}, cobra.ShellCompDirectiveFilterFileExt),
		RunE:              f.run,
	}
	choiceVar(cmd, &f.lang, "lang", "the language to write", "go", "lua")
	cmd.Flags().StringSliceVar(&f.ports, "port", nil, "with --lang lua, also dissect port `N` as RPC (repeatable)")
	cmd.Flags().StringVar(&f.pkg, "package", os.Getenv("GOPACKAGE"), "the Go package's `NAME`; under go generate, the current one")
	cmd.Flags().StringVar(&f.out, "out", "-", "the `FILE` to write, or - for standard output")
	specVar(cmd.Flags(), &f.spec)
	return cmd
}

func (f *genFlags) run(cmd *cobra.Command, files []string) error {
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
	code, err := f.generate(spec)
	if err != nil {
		return err
	}
	if f.out == "-" {
		_, err = cmd.OutOrStdout().Write(code)
		return err
	}
	return os.WriteFile(f.out, code, 0o666)
}

func (f *genFlags) generate(spec *idl.Spec) ([]byte, error) {
	switch {
	case f.lang == "lua":
		return f.dissector(spec)
	case len(f.ports) > 0:
		return nil, errors.New("--port is for a dissector: add --lang lua")
	case f.pkg == "":
		return nil, errors.New("name the Go package with --package")
	}
	return gen.Go(spec, f.pkg)
}

func (f *genFlags) dissector(spec *idl.Spec) ([]byte, error) {
	var ports []uint16
	for _, text := range f.ports {
		port, err := parseNumber[uint16](text)
		if err != nil || port == 0 {
			return nil, fmt.Errorf("--port %q: want a number from 1 to 65535", text)
		}
		ports = append(ports, port)
	}
	return lua.Generate(spec, ports)
}
