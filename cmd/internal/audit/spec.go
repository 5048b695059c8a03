package audit

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/dynamic"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// Placeholder stands for a fresh name in the JSON of [Spec].
const Placeholder = "{name}"

// fillersPerName weighs the names that are left on the server against replies that grow
// with each run under one name.
const fillersPerName = 32

// spec writes with the user's own call, and makes no other.
type spec struct {
	procedure dynamic.Target
	texts     []string
	prefix    string
}

// Spec returns one procedure as a target. texts are its arguments, in JSON.
func Spec(procedure dynamic.Target, texts []string) (Target, error) {
	t := &spec{procedure: procedure, texts: texts, prefix: randomID()}
	_, err := t.write("1")
	return t, err
}

func (t *spec) Notice() string {
	notice := fmt.Sprintf("It calls %s many times, and undoes nothing.", t.procedure.Procedure.Name)
	if slices.ContainsFunc(t.texts, func(text string) bool { return strings.Contains(text, Placeholder) }) {
		notice += fmt.Sprintf(" Each name for %s begins with %s.", Placeholder, t.prefix)
	}
	return notice
}

func (t *spec) Proc() oncrpc.Proc {
	return oncrpc.Proc{Program: t.procedure.Program.Number, Version: t.procedure.Version.Number, Procedure: t.procedure.Procedure.Number}
}

func (t *spec) write(name string) (call, error) {
	texts := make([]string, len(t.texts))
	for i, text := range t.texts {
		texts[i] = strings.ReplaceAll(text, Placeholder, t.prefix+name)
	}
	args, err := dynamic.EncodeArgs(t.procedure, texts)
	return call{procedure: t.procedure.Procedure.Number, args: args}, err
}

func (t *spec) filler(n int) (call, error) {
	return t.write("f" + strconv.FormatInt(int64(n/fillersPerName), 36))
}

func (t *spec) twoProcedures(string) (trial, error) {
	return trial{}, untested("with --spec, only the named procedure is called")
}

func (t *spec) open(context.Context, *socket) error  { return nil }
func (t *spec) accepted([]byte) error                { return nil }
func (t *spec) close(context.Context, *socket) error { return nil }
