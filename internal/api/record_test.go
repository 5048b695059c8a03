// Package api holds the module to its first promise: a program written against a
// release keeps working.
//
// What the module offers is described in lines: one for each Go name, flag, default
// and JSON field. Two files at the module's root record them.
//
//	api.txt       what has been released. No flag of this test takes a line out of it.
//	api-next.txt  what is new since, and may still be renamed or dropped.
//
// After a change, "go test ./internal/api -update" rewrites api-next.txt.
// At a release, "go test ./internal/api -release" moves its lines into api.txt.
package api

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

var (
	update  = flag.Bool("update", false, "write the lines that no release has to api-next.txt")
	release = flag.Bool("release", false, "add the lines that no release has to api.txt, for good")
)

// corrected are the released lines that no longer hold, each with why that breaks no one.
var corrected = map[string]string{
	"hapax serve: flag --drc-entries is 262144 by default": "the cache now keeps as many replies as --drc-bytes holds, which is more",
}

func TestTheAPIIsTheRecordedOne(t *testing.T) {
	lines := slices.Concat(goLines(t), flagLines(t), jsonLines(t))
	r := record{testenv.Root(t)}
	if *release {
		r.release(t, lines)
	}
	if *update || *release {
		r.update(t, lines)
	}
	for _, complaint := range r.check(t, lines) {
		t.Error(complaint)
	}
}

func TestOnlyUnreleasedLinesCanBeDropped(t *testing.T) {
	r := record{t.TempDir()}
	r.write(t, releasedFile, []string{"old"})
	r.update(t, []string{"old", "new", "draft"})
	r.update(t, []string{"old", "new"})
	if complaints := r.check(t, []string{"old", "new"}); len(complaints) > 0 {
		t.Errorf("after an unreleased line was dropped: %q", complaints)
	}
	r.release(t, []string{"new"})
	r.update(t, nil)
	if complaints := r.check(t, nil); len(complaints) != 2 {
		t.Errorf("after two released lines were dropped: %q", complaints)
	}
}

const (
	releasedFile = "api.txt"
	nextFile     = "api-next.txt"
)

// A record is the two files in a directory.
type record struct{ dir string }

func (r record) check(t *testing.T, lines []string) (complaints []string) {
	released := r.read(t, releasedFile)
	next := r.read(t, nextFile)
	for _, line := range without(released, lines) {
		if corrected[line] == "" {
			complaints = append(complaints, "released and gone, which breaks users' programs: "+line)
		}
	}
	for _, line := range without(next, lines) {
		complaints = append(complaints, "gone before its release; -update forgets it: "+line)
	}
	for _, line := range without(lines, slices.Concat(released, next)) {
		complaints = append(complaints, "new, not recorded; -update records it: "+line)
	}
	return complaints
}

func (r record) update(t *testing.T, lines []string) {
	r.write(t, nextFile, without(lines, r.read(t, releasedFile)))
}

func (r record) release(t *testing.T, lines []string) {
	released := r.read(t, releasedFile)
	r.write(t, releasedFile, slices.Concat(released, without(lines, released)))
}

func (r record) read(t *testing.T, name string) []string {
	text, err := os.ReadFile(filepath.Join(r.dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
}

func (r record) write(t *testing.T, name string, lines []string) {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(line + "\n")
	}
	if err := os.WriteFile(filepath.Join(r.dir, name), []byte(text.String()), 0o644); err != nil {
		t.Fatal(err)
	}
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
