package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hapax-rpc/hapax/cmd/internal/dynamic"
	"github.com/hapax-rpc/hapax/cmd/internal/idl"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

const maxRulesFile = 1 << 20

// ruleFlags are the flags that give the proxy its rules.
type ruleFlags struct {
	texts   []string
	files   []string
	specs   []string
	options idl.Options
}

func (f *ruleFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.texts, "rule", nil, "a fault and the messages that meet it; put `RULE` in quotes (repeatable)")
	flags.StringArrayVar(&f.files, "rules", nil, "take more rules from `FILE`, one a line, and again at each SIGHUP (repeatable)")
	flags.StringArrayVar(&f.specs, "spec", nil, "let rules use the names in this .x `FILE` (repeatable)")
	cobra.CheckErr(cmd.MarkFlagFilename("spec", "x"))
	specVar(flags, &f.options)
}

// read returns the rules of --rule, and then those of --rules.
func (f *ruleFlags) read() ([]fault.Rule, error) {
	names, err := f.names()
	if err != nil {
		return nil, err
	}
	var rules []fault.Rule
	for _, text := range f.texts {
		rule, err := names.ParseRule(text)
		if err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	for _, path := range f.files {
		lines, err := readRuleLines(path)
		if err != nil {
			return nil, fmt.Errorf("--rules: %w", err)
		}
		for i, line := range lines {
			text, _, _ := strings.Cut(line, "#")
			if strings.TrimSpace(text) == "" {
				continue
			}
			rule, err := names.ParseRule(text)
			if err != nil {
				return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
			}
			rules = append(rules, rule)
		}
	}
	return rules, nil
}

// checkRereadable refuses a pipe, which would now be empty, or block for ever.
func (f *ruleFlags) checkRereadable() error {
	for _, path := range slices.Concat(f.files, f.specs) {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is no regular file, so it cannot be read again", path)
		}
	}
	return nil
}

func readRuleLines(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxRulesFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxRulesFile {
		return nil, fmt.Errorf("%s has more than %d MiB", path, maxRulesFile>>20)
	}
	return strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n"), nil
}

func (f *ruleFlags) names() (fault.Names, error) {
	if len(f.specs) == 0 {
		return nil, nil
	}
	spec, err := idl.Load(f.specs, f.options)
	if err != nil {
		return nil, err
	}
	targets, err := dynamic.Targets(spec)
	names := fault.Names{}
	for _, t := range targets {
		names[t.String()] = oncrpc.Proc{Program: t.Program.Number, Version: t.Version.Number, Procedure: t.Procedure.Number}
	}
	return names, err
}
