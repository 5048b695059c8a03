package idl

import (
	"slices"
	"strings"
)

// endless is the size of a type with no finite value; any over the limit is one less.
const endless = maxTypeSize + 2

// measure finds every type's smallest size, and refuses the types that have none.
func measure(spec *Spec) {
	for _, t := range spec.Types {
		checkTypedefs(t)
		t.minSize = endless
	}
	// Each round settles one more level of nesting.
	sizes := make([]int, len(spec.Types))
	for round := 0; ; round++ {
		for i, t := range spec.Types {
			sizes[i] = smallest(t)
		}
		var changed *Type
		for i, t := range spec.Types {
			if t.minSize != sizes[i] {
				t.minSize = sizes[i]
				changed = t
			}
		}
		if changed == nil {
			break
		}
		if round == maxNesting {
			fail(changed.Pos, "%s has types nested more than %d deep", changed.Name, maxNesting)
		}
	}

	for _, t := range spec.Types {
		if t.minSize == endless {
			failContainsItself(t, endlessPart)
		}
		if t.minSize == 0 && len(t.Fields) > 1 {
			fail(t.Pos, "no field of %s holds any data", t.Name)
		}
		for _, part := range t.Parts() {
			checkSize(part)
		}
		checkSize(t)
	}
	for proc := range spec.procedures() {
		checkSize(proc.Result)
		for _, arg := range proc.Args {
			checkSize(arg)
		}
	}
}

// smallest computes t's size from the sizes that its parts have so far.
func smallest(t *Type) int {
	switch t.Kind {
	case Enum:
		return 4
	case Union:
		least := endless
		for _, arm := range t.AllArms() {
			if arm.Field == nil {
				return 4
			}
			least = min(least, grow(4, arm.Field.Type))
		}
		return least
	}
	sum := 0
	for _, part := range t.Parts() {
		sum = grow(sum, part)
	}
	return sum
}

func grow(size int, part *Type) int {
	if size == endless || isEndless(part) {
		return endless
	}
	return int(min(int64(size)+part.leastBytes(), endless-1))
}

func isEndless(t *Type) bool {
	if t.Kind == FixedArray {
		t = t.Elem
	}
	return t.minSize == endless
}

func endlessPart(t *Type) *Type {
	if t.Kind == FixedArray {
		return t.Elem
	}
	parts := t.Parts()
	return parts[slices.IndexFunc(parts, isEndless)]
}

func checkSize(t *Type) {
	if t.leastBytes() > maxTypeSize && !isEndless(t) {
		fail(t.Pos, "even the smallest value of this type has more than %d MiB", maxTypeSize>>20)
	}
	// A count of such elements could not be checked against the bytes left.
	if (t.Kind == Array || t.Kind == FixedArray) && t.Elem.leastBytes() == 0 {
		fail(t.Pos, "the elements of this array hold no data")
	}
}

// checkTypedefs makes sure that a chain of typedefs and optionals ends, and soon.
func checkTypedefs(t *Type) {
	var chain []*Type
	for link := t; link.Kind == Typedef || link.Kind == Optional; link = link.Elem {
		if slices.Contains(chain, link) {
			failContainsItself(link, func(t *Type) *Type { return t.Elem })
		}
		chain = append(chain, link)
		if len(chain) > maxNesting {
			fail(t.Pos, "%s has types nested more than %d deep", t.Name, maxNesting)
		}
	}
}

// failContainsItself follows next from t until it comes round, and reports that circle.
func failContainsItself(t *Type, next func(*Type) *Type) {
	for seen := map[*Type]bool{}; !seen[t] || t.Name == ""; t = next(t) {
		seen[t] = true
	}
	names := []string{t.Name}
	for part := next(t); part != t; part = next(part) {
		if part.Name != "" {
			names = append(names, part.Name)
		}
	}
	fail(t.Pos, "%s contains itself (%.200s > %[1]s), so no value of it ends: a list is a struct with a field %[1]s *next",
		t.Name, strings.Join(names, " > "))
}
