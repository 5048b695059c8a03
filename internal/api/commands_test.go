package api

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

var binary = flag.String("hapax", "", "describe the flags and the JSON of this `program`, such as a release's")

// A shell runs programs in one directory, as a user's script would.
type shell struct {
	*testing.T
	hapax string
	dir   string
}

func newShell(t *testing.T) shell {
	if *binary != "" {
		return shell{t, *binary, t.TempDir()}
	}
	return shell{t, testenv.Hapax(t), t.TempDir()}
}

func (s shell) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = s.dir
	return cmd
}

// run returns what a hapax command prints, and demands its exit status.
func (s shell) run(status int, args ...string) []byte {
	s.Helper()
	var stderr bytes.Buffer
	cmd := s.command(s.hapax, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if got := cmd.ProcessState.ExitCode(); got != status {
		s.Fatalf("hapax %s: exit status %d (%v), want %d\n%s", strings.Join(args, " "), got, err, status, &stderr)
	}
	return out
}

// start runs a server until kill or the test's end, and returns the address that it prints.
func (s shell) start(program string, args ...string) (address string, kill func()) {
	s.Helper()
	var stderr bytes.Buffer
	cmd := s.command(program, args...)
	cmd.Stderr = &stderr
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		s.Fatal(err)
	}
	kill = func() {
		cmd.Process.Signal(os.Kill)
		cmd.Wait()
	}
	s.Cleanup(kill)
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if rest, ok := strings.CutPrefix(lines.Text(), "listening on "); ok {
			go io.Copy(io.Discard, stdout)
			return strings.Fields(rest)[0], kill
		}
	}
	kill()
	s.Fatalf("%s did not start:\n%s", args, &stderr)
	return "", nil
}

// The lines of a command's help.
var (
	subcommandLine = regexp.MustCompile(`^  ([a-z][a-z-]*) +[A-Z]`)
	flagLine       = regexp.MustCompile(`^ +(?:(-\w), )?(--[\w-]+)( \S+)?  +.*?(?: \(default ("[^"]*"|\S+)\))?$`)
)

// flagLines describes the commands and their flags, as --help shows them.
func flagLines(t *testing.T) []string { return newShell(t).describeCommand(nil) }

func (s shell) describeCommand(path []string) (lines []string) {
	add := func(format string, args ...any) {
		lines = append(lines, strings.Join(slices.Concat([]string{"hapax"}, path), " ")+": "+fmt.Sprintf(format, args...))
	}
	_, help, _ := strings.Cut(string(s.run(0, slices.Concat(path, []string{"--help"})...)), "Usage:\n")
	commands, flags, _ := strings.Cut(help, "\nFlags:\n")
	add("command")
	for line := range strings.SplitSeq(flags, "\n") {
		match := flagLine.FindStringSubmatch(line)
		if match == nil || match[2] == "--help" {
			continue
		}
		short, name, operand, byDefault := match[1], match[2], strings.TrimSpace(match[3]), match[4]
		switch {
		case operand == "":
			add("flag %s is a switch", name)
		case strings.Contains(operand, "|"):
			for choice := range strings.SplitSeq(operand, "|") {
				add("flag %s takes %s", name, choice)
			}
		default:
			add("flag %s takes a value", name)
		}
		if short != "" {
			add("flag %s is also %s", name, short)
		}
		if byDefault == "" {
			byDefault = "unset"
		}
		add("flag %s is %s by default", name, byDefault)
	}
	for line := range strings.SplitSeq(commands, "\n") {
		if match := subcommandLine.FindStringSubmatch(line); match != nil && match[1] != "hapax" {
			lines = append(lines, s.describeCommand(slices.Concat(path, match[1:]))...)
		}
	}
	return lines
}
