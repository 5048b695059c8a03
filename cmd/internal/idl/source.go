package idl

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A source is a file's text, with every line ended by \n alone.
type source struct{ name, text string }

// sources finds files, and reads each once however its path is spelled.
type sources struct {
	read   func(path string) ([]byte, error)
	dirs   []string
	byPath map[string]*source
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func (s *sources) open(name string) (*source, error) {
	path, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	if src := s.byPath[path]; src != nil {
		return src, nil
	}
	data, err := s.read(name)
	if err != nil {
		return nil, err
	}
	if len(data) > maxSource {
		return nil, fmt.Errorf("%s is larger than %d MiB, the limit for a spec", name, maxSource>>20)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	src := &source{name, cutFromRFC(lineEnds.Replace(string(data)))}
	s.byPath[path] = src
	return src, nil
}

// specBehind returns the .x file from which a C header that is included at pos would
// be generated, or "" if there is none or it has been read.
func (s *sources) specBehind(header string, pos Pos) string {
	name := strings.TrimSuffix(header, filepath.Ext(header)) + ".x"
	for _, dir := range s.includeDirs(pos) {
		for _, file := range []string{filepath.Join(dir, name), filepath.Join(dir, filepath.Base(name))} {
			path, _ := filepath.Abs(file)
			if s.byPath[path] != nil {
				return ""
			}
			if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
				return file
			}
		}
	}
	return ""
}

func (s *sources) includeDirs(from Pos) []string {
	return append([]string{filepath.Dir(from.File)}, s.dirs...)
}

// include opens the file that an #include at pos names: beside the including
// file, or else in the -I directories.
func (s *sources) include(name string, pos Pos) *source {
	dirs := s.includeDirs(pos)
	if filepath.IsAbs(name) {
		dirs = []string{""}
	}
	for _, dir := range dirs {
		src, err := s.open(filepath.Join(dir, name))
		if err == nil {
			return src
		}
		if !errors.Is(err, fs.ErrNotExist) {
			fail(pos, "cannot include %q: %v", name, err)
		}
	}
	fail(pos, "cannot find %q to include: name its directory with -I", name)
	return nil
}
