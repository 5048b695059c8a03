package wellknown

import (
	"errors"
	"math"
)

// maxShown bounds the operations and the names that are noted of one call.
const maxShown = 64

// A field moves past one part of a call's arguments, and notes what it shows.
// Layouts are written in fields, not decoded from .x files, because every call
// of a capture is walked and nearly all of its values are of no interest.
type field func(*Call)

type layout []field

var errLayout = errors.New("unknown layout")

func (l layout) read(c *Call) {
	for _, f := range l {
		f(c)
	}
}

func word(c *Call)   { c.d.Uint32() }
func hyper(c *Call)  { c.d.Uint64() }
func opaque(c *Call) { c.d.Opaque(math.MaxUint32) }

func name(c *Call) {
	text := c.d.Opaque(math.MaxUint32)
	if c.d.Err() == nil && len(c.Names) < maxShown {
		c.Names = append(c.Names, text)
	}
}

func words(n int) field {
	return func(c *Call) {
		for range n {
			c.d.Uint32()
		}
	}
}

func array(element ...field) field {
	return func(c *Call) {
		for n := c.d.Uint32(); n > 0 && c.d.Err() == nil; n-- {
			layout(element).read(c)
		}
	}
}

// arms are those of a union, by discriminant. The others are void.
type arms map[uint32]layout

func union(a arms) field { return func(c *Call) { a[c.d.Uint32()].read(c) } }

func optional(value ...field) field { return union(arms{1: value}) }

// An operation is one of several things that a procedure can be asked to do.
type operation struct {
	name   string
	effect Effect
	args   layout
}

func (o *operation) read(c *Call) {
	c.Effect = max(c.Effect, o.effect)
	if len(c.Operations) < maxShown {
		c.Operations = append(c.Operations, o.name)
	}
	o.args.read(c)
}

// takeSlot notes the slot that was just read, unless the arguments ended in it.
// What follows is the call itself.
func (c *Call) takeSlot(slot Slot) {
	if c.d.Err() == nil {
		c.Slot = slot
		c.Essence = c.d.Rest()
	}
}
