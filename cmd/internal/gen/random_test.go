package gen

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// randomSpec returns four types that refer to each other in any way, and a program over them.
func randomSpec(r *rand.Rand) string {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	typ := func() string { return pick("t0", "t1", "t2", "t3", "int", "bool", "quadruple", "netobj") }
	decl := func(name string) string {
		if r.IntN(8) == 0 {
			return fmt.Sprintf(pick("string %s<3>", "opaque %s[3]", "opaque %s<>", "enum { E%s } %[1]s"), name)
		}
		return fmt.Sprintf(pick("%s %s", "%s *%s", "%s *%s", "%s %s<>", "%s %s[2]"), typ(), name)
	}
	var b strings.Builder
	for i := range 4 {
		name := fmt.Sprint("t", i)
		b.WriteString(pick(
			fmt.Sprintf("typedef %s;\n", decl(name)),
			fmt.Sprintf("struct %s { %s; %s; };\n", name, decl("a"+name), decl("b"+name)),
			fmt.Sprintf("union %s switch (%s k) { case 1: %s; %s };\n", name, pick("int", "bool", "unsigned"), decl("a"+name),
				pick("", "case 0: void;", "default: void;", "default: "+decl("b"+name)+";")),
		))
	}
	fmt.Fprintf(&b, "program P { version V { %s %s F(%s) = 1; void G(%s, %s) = 2; } = 1; } = 1;",
		typ(), pick("", "*", "<>", "[2]"), decl("x"), decl("y"), typ())
	return b.String()
}

func TestRandomSpecsCompile(t *testing.T) {
	r, compiled := rand.New(rand.NewPCG(1, 2)), 0
	for range 500 {
		src := randomSpec(r)
		code, err := generate(src)
		if err != nil {
			if !strings.Contains(err.Error(), "contains itself") {
				t.Fatalf("%v\n%s", err, src)
			}
			continue
		}
		typeCheck(t, code)
		compiled++
	}
	if compiled < 250 {
		t.Errorf("only %d specs were valid", compiled)
	}
}
