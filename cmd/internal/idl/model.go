// Package idl reads .x files, the XDR (RFC 4506) and RPC (RFC 5531) languages
// as people really write them, and gives a resolved model of them.
//
// In the model every reference is a pointer to its definition and every
// constant has its value. Names are ASCII identifiers; comments and string
// constants are arbitrary text. A Spec never changes, so goroutines may share it.
package idl

import (
	"fmt"
	"math/big"
)

// A Spec is everything that one or more .x files define.
type Spec struct {
	Files    []string     // the files named to Load
	Defs     []Definition // in the order written
	Types    []*Type      // the named types among Defs
	Programs []*Program   // the programs among Defs
	Trailer  []string     // comments after the last definition
}

// A Definition is a *Const, a *Type or a *Program.
type Definition interface{ Declaration() *Decl }

// A Decl is what every named thing has. Its comments have lost their markers.
type Decl struct {
	Name    string
	Pos     Pos
	Notes   []string // comments above it that a blank line sets apart
	Doc     string   // the comment right above it
	Comment string   // the comment beside it
}

// Declaration returns d, for the types that embed it.
func (d *Decl) Declaration() *Decl { return d }

// A Const is a named number or string.
type Const struct {
	Decl
	Int     *big.Int // nil for a string
	Literal string   // the number as written, if it was written as one
	Text    string   // a string's value

	expr *expr
}

// A Value is a bound, an enum's value, a case label or an RPC number.
type Value struct {
	N       int64
	Name    string // the constant that stood here, if one did
	Literal string // the number as written, if it was written as one

	expr *expr
}

// A Program is an RPC program.
type Program struct {
	Decl
	Number   uint32
	Versions []*Version

	number *expr
}

// A Version is one version of a program.
type Version struct {
	Decl
	Number     uint32
	Procedures []*Procedure

	number *expr
}

// A Procedure is one procedure of a version. Its name may recur in other versions.
type Procedure struct {
	Decl
	Number uint32
	Args   []*Type // empty for void
	Result *Type   // never nil; its Kind may be Void

	number *expr
}

// A Pos is a place in a file. Lines and columns count from 1, columns in bytes.
type Pos struct {
	File         string
	Line, Column int
}

func (p Pos) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// An Error is a mistake in a .x file.
type Error struct {
	Pos   Pos
	Cause string
}

func (e *Error) Error() string { return e.Pos.String() + ": " + e.Cause }

// fail abandons the reading, up to the nearest catch.
func fail(pos Pos, format string, args ...any) {
	panic(&Error{pos, fmt.Sprintf(format, args...)})
}

// catch runs f and returns the mistake, if any, that it failed on.
func catch(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *Error:
			err = r
		default:
			panic(r)
		}
	}()
	f()
	return nil
}
