package idl

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
)

// The limits on a spec. Real ones are measured in tens of KiB.
const (
	maxSource       = 8 << 20  // bytes in all files, each counted as often as it is included
	maxTokens       = 1 << 20  // tokens, with every step of macro expansion
	maxIncludes     = 4096     // #include lines followed
	maxIncludeDepth = 32       // files open at once
	maxNesting      = 100      // of types, parentheses, namespaces and macros
	maxTypeSize     = 16 << 20 // bytes in a type's smallest value
	maxName         = 255      // bytes in a name
	maxBits         = 1 << 14  // in a constant
)

// Options are the preprocessor's flags.
type Options struct {
	Defines     []string // -D: NAME, which means NAME=1, or NAME=VALUE
	IncludeDirs []string // -I
}

// Load reads the files, which together make one spec. A mistake in them is an *Error.
func Load(files []string, opts Options) (*Spec, error) {
	return load(files, opts, readFile)
}

// Parse reads a spec held in memory, which can include no files.
func Parse(name string, src []byte, opts Options) (*Spec, error) {
	return load([]string{name}, opts, func(path string) ([]byte, error) {
		if path != name {
			return nil, os.ErrNotExist
		}
		return src, nil
	})
}

var defineFlag = regexp.MustCompile(`^[A-Za-z_]\w*(=.*)?$`)

func load(files []string, opts Options, read func(string) ([]byte, error)) (*Spec, error) {
	for _, define := range opts.Defines {
		if !defineFlag.MatchString(define) {
			return nil, fmt.Errorf("-D %q: want NAME or NAME=VALUE", define)
		}
	}
	sources := &sources{read: read, dirs: opts.IncludeDirs, byPath: map[string]*source{}}
	var roots []*source
	for _, file := range files {
		src, err := sources.open(file)
		if err != nil {
			return nil, err
		}
		roots = append(roots, src)
	}

	spec := &Spec{Files: files}
	err := catch(func() {
		pp := newPreprocessor(sources, opts.Defines)
		pp.run(roots)

		// C code sees the %#define lines that rpcgen copies into its header and its
		// codecs. A second reading finds them; its mistakes are no concern of ours.
		c := newPreprocessor(sources, append([]string{"RPC_HDR", "RPC_XDR"}, opts.Defines...))
		c.cDefines = pp.cDefines
		_ = catch(func() { c.run(roots) })

		spec.Defs, spec.Trailer = parse(pp.out)
		resolve(spec, c)
	})
	if err != nil {
		return nil, err
	}
	return spec, nil
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxSource+1))
}

// Type returns the type with the given name, or nil.
func (s *Spec) Type(name string) *Type {
	for _, t := range s.Types {
		if t.Name == name {
			return t
		}
	}
	return nil
}

// defineLine turns a -D flag into the rest of a #define line.
func defineLine(flag string) string {
	name, value, ok := strings.Cut(flag, "=")
	if !ok {
		value = "1"
	}
	return name + " " + value
}
