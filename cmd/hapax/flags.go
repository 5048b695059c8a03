package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

type integer interface {
	~int | ~int64 | ~uint16 | ~uint32 | ~uint64
}

// flagValue is a flag that stores in *target what parse makes of its text.
type flagValue[T any] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

func (v flagValue[T]) Type() string   { return v.kind }
func (v flagValue[T]) String() string { return v.format(*v.target) }

func (v flagValue[T]) Set(text string) error {
	value, err := v.parse(text)
	if err == nil {
		*v.target = value
	}
	return err
}

// numberVar defines a flag that takes a decimal or hex number, never negative.
func numberVar[T integer](flags *pflag.FlagSet, target *T, name string, value T, usage string) {
	*target = value
	flags.Var(flagValue[T]{target, "N", parseNumber[T], func(n T) string { return fmt.Sprint(n) }}, name, usage)
}

// sizeVar defines a flag that takes a number of bytes, such as 8800 or 64MiB.
func sizeVar[T integer](flags *pflag.FlagSet, target *T, name string, value T, usage string) {
	*target = value
	flags.Var(flagValue[T]{target, "SIZE", parseSize[T], formatSize[T]}, name, usage)
}

// durationVar defines a flag that takes a time such as 200ms, never negative.
func durationVar(flags *pflag.FlagSet, target *time.Duration, name string, value time.Duration, usage string) {
	*target = value
	flags.Var(flagValue[time.Duration]{target, "TIME", parseDuration, formatDuration}, name, usage)
}

// choiceVar defines a flag that takes one of choices, by default the first.
func choiceVar[T ~string](cmd *cobra.Command, target *T, name, usage string, choices ...T) {
	*target = choices[0]
	optionalChoiceVar(cmd, target, name, usage, choices...)
}

// optionalChoiceVar defines a flag that takes one of choices, by the name that it
// prints as. Without the flag, *target stays as it is.
func optionalChoiceVar[T comparable](cmd *cobra.Command, target *T, name, usage string, choices ...T) {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = fmt.Sprint(choice)
	}
	parse := func(text string) (none T, err error) {
		for i, name := range names {
			if strings.EqualFold(text, name) {
				return choices[i], nil
			}
		}
		return none, fmt.Errorf("want one of %s", strings.Join(names, ", "))
	}
	format := func(value T) string {
		if slices.Contains(choices, value) {
			return fmt.Sprint(value)
		}
		return ""
	}
	cmd.Flags().Var(flagValue[T]{target, strings.Join(names, "|"), parse, format}, name, usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)))
}

// parseNumber reads decimal, or hex after 0x. A leading zero does not mean octal.
func parseNumber[T integer](text string) (T, error) {
	base := 10
	digits, hex := strings.CutPrefix(strings.ToLower(text), "0x")
	if hex {
		base = 16
	}
	n, err := strconv.ParseUint(digits, base, 64)
	if errors.Is(err, strconv.ErrRange) {
		return 0, errTooLarge
	} else if err != nil {
		return 0, errors.New("want a number such as 100 or 0x64")
	}
	return narrow[T](n)
}

func parseSize[T integer](text string) (T, error) {
	if n, err := parseNumber[T](text); err == nil || err == errTooLarge {
		return n, err
	}
	n, err := humanize.ParseBytes(text)
	if err != nil {
		return 0, errors.New("want a size such as 8800 or 64MiB")
	}
	return narrow[T](n)
}

var errTooLarge = errors.New("too large")

func narrow[T integer](n uint64) (T, error) {
	if T(n) < 0 || uint64(T(n)) != n {
		return 0, errTooLarge
	}
	return T(n), nil
}

// formatSize uses a unit only where that loses nothing.
func formatSize[T integer](size T) string {
	short := strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(size)))
	if n, err := humanize.ParseBytes(short); err == nil && n == uint64(size) && n >= humanize.KiByte {
		return short
	}
	return fmt.Sprint(size)
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("want a time such as 200ms, 5s or 10m")
	}
	return d, nil
}

// formatDuration writes zero as "0", which pflag leaves out of the help.
func formatDuration(d time.Duration) string {
	if d == 0 {
		return "0"
	}
	return d.String()
}
