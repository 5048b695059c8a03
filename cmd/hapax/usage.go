package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// explainUsage makes every command answer wrong operands with its usage line,
// and every group of commands refuse a name that it lacks.
func explainUsage(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		explainUsage(cmd)
		if !cmd.Runnable() {
			cmd.Args = unknownCommand
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		} else if check := cmd.Args; check != nil {
			cmd.Args = func(cmd *cobra.Command, args []string) error { return checkOperands(cmd, args, check) }
		}
	}
}

// checkOperands names the operand that is missing or too many, where cobra only counts them.
func checkOperands(cmd *cobra.Command, args []string, check cobra.PositionalArgs) error {
	err := check(cmd, args)
	if err == nil {
		return nil
	}
	usage := "usage: " + cmd.UseLine()
	if !strings.Contains(err.Error(), "arg(s)") {
		return fmt.Errorf("%w; %s", err, usage)
	}
	for n := len(args) - 1; n >= 0; n-- {
		if check(cmd, args[:n]) == nil {
			return fmt.Errorf("unexpected %q; %s", args[n], usage)
		}
	}
	required := requiredOperands(cmd.Use)
	if len(args) >= len(required) {
		return fmt.Errorf("an operand is missing; %s", usage)
	}
	return fmt.Errorf("missing %s; %s", strings.Join(required[len(args):], " and "), usage)
}

// requiredOperands picks FILE out of a line such as "restore --data DIR [flags] FILE".
func requiredOperands(use string) (names []string) {
	words := strings.Fields(use)
	for i := 1; i < len(words); i++ {
		switch word := words[i]; {
		case strings.HasPrefix(word, "-"):
			i++ // the flag's value
		case !strings.HasPrefix(word, "[") && !strings.HasSuffix(word, "]"):
			names = append(names, strings.TrimSuffix(word, "..."))
		}
	}
	return names
}

func unknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	advice := fmt.Sprintf("see '%s --help'", cmd.CommandPath())
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		advice = "did you mean " + strings.Join(near, " or ") + "?"
	}
	return fmt.Errorf("unknown command %q; %s", args[0], advice)
}
