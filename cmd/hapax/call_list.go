package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/dynamic"
)

type listedProcedure struct {
	Name      string            `json:"name"` // what to give as PROC
	Program   uint32            `json:"program"`
	Version   uint32            `json:"version"`
	Procedure uint32            `json:"procedure"`
	Arguments []json.RawMessage `json:"arguments"`
}

func listProcedures(out io.Writer, all []dynamic.Target, asJSON bool) error {
	listed := make([]listedProcedure, len(all))
	for i, name := range dynamic.Names(all) {
		t := all[i]
		listed[i] = listedProcedure{name, t.Program.Number, t.Version.Number, t.Procedure.Number, []json.RawMessage{}}
		for _, arg := range t.Procedure.Args {
			listed[i].Arguments = append(listed[i].Arguments, dynamic.Sample(arg))
		}
	}
	if asJSON {
		return printJSON(out, map[string]any{"procedures": listed})
	}
	w := bufio.NewWriter(out)
	for i, t := range all {
		if i == 0 || t.Version != all[i-1].Version {
			fmt.Fprintf(w, "%s (%d), %s (%d):\n", t.Program.Name, t.Program.Number, t.Version.Name, t.Version.Number)
		}
		fmt.Fprint(w, "  ", listed[i].Name)
		for _, sample := range listed[i].Arguments {
			fmt.Fprint(w, " ", dynamic.Quote(string(sample)))
		}
		fmt.Fprintln(w)
	}
	return w.Flush()
}

func (f *callFlags) complete(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	all, err := f.targets()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return dynamic.Names(all), cobra.ShellCompDirectiveNoFileComp
}
