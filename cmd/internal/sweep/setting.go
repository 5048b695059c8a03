package sweep

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hapax-rpc/hapax/drc"
)

// A Setting is something that a sweep can vary. Its values are numbers, and a time is
// one of seconds.
type Setting struct {
	Name    string
	Meaning string

	label       string // on an axis
	kind        kind
	least, most float64
	usual       float64
}

type kind int

const (
	kindReal kind = iota
	kindCount
	kindTime
	kindSize
)

// The settings. Those of the server and of the client have the names of their flags.
var (
	loss       = &Setting{"loss", "the chance that a message is lost, each way", "loss (share of messages, each way)", kindReal, 0, 0.99, 0}
	burst      = &Setting{"burst", "messages lost in a row, at the same loss", "burst length (messages)", kindCount, 1, 1000, 1}
	delay      = &Setting{"delay", "how long each message takes, each way", "delay each way", kindTime, 0, 10, 0}
	drcEntries = &Setting{"drc-entries", "most replies in the cache; 0 turns it off", "cache size (replies)", kindCount, 0, maxEntries, maxEntries}
	drcBytes   = &Setting{"drc-bytes", "most bytes in the cache", "cache size (bytes)", kindSize, 1 << 10, 1 << 30, drc.DefaultMaxBytes}
	drcTTL     = &Setting{"drc-ttl", "how long the cache keeps a reply", "cache TTL", kindTime, 0.001, 86400, drc.DefaultTTL.Seconds()}
	retransmit = &Setting{"retransmit", "the client's first wait for a reply", "first wait for a reply", kindTime, 0.001, 60, 0.05}
	backoff    = &Setting{"backoff", "what multiplies the wait after each copy", "backoff factor", kindReal, 1, 100, 1}
	backoffMax = &Setting{"backoff-max", "the longest wait", "longest wait for a reply", kindTime, 0.001, 3600, 0}
	jitter     = &Setting{"jitter", "the share by which a wait moves at random", "jitter (share of the wait)", kindReal, 0, 1, 0}
	tries      = &Setting{"tries", "most sends of a call; 0 for no limit", "tries (sends of a call)", kindCount, 0, 1000, 0}
	adaptive   = &Setting{"adaptive", "1 makes the wait follow the round trip", "adaptive timer (0 off, 1 on)", kindCount, 0, 1, 0}
	clients    = &Setting{"clients", "clients, each with one call in flight", "clients", kindCount, 1, 1000, 64}
)

// maxEntries is more than any run can store.
const maxEntries = 100_000_000

// Settings lists all that can be varied.
var Settings = []*Setting{loss, burst, delay, drcEntries, drcBytes, drcTTL, retransmit, backoff, backoffMax, jitter, tries, adaptive, clients}

// Default is the value that s has unless it is varied, in words.
func (s *Setting) Default() string {
	switch s {
	case drcEntries:
		return "no limit"
	case backoffMax:
		return "16 × retransmit"
	}
	return s.format(s.usual)
}

// format writes a value as parse reads it.
func (s *Setting) format(value float64) string {
	if s.kind == kindTime {
		return duration(value).String()
	}
	if s.kind == kindSize {
		short := strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(value)))
		if exact, _ := humanize.ParseBytes(short); exact == uint64(value) {
			return short
		}
	}
	return decimal(value)
}

func (s *Setting) parse(text string) (float64, error) {
	var value float64
	var err error
	switch s.kind {
	case kindReal:
		value, err = strconv.ParseFloat(text, 64)
	case kindCount:
		var count uint64
		count, err = strconv.ParseUint(text, 10, 64)
		value = float64(count)
	case kindTime:
		var d time.Duration
		d, err = time.ParseDuration(strings.ToLower(text))
		value = float64(d) / float64(time.Second)
	case kindSize:
		var size uint64
		size, err = humanize.ParseBytes(text)
		value = float64(size)
	}
	if err != nil || !(s.least <= value && value <= s.most) {
		want := [...]string{"a number", "a whole number", "a time with its unit,", "a size"}[s.kind]
		return 0, fmt.Errorf("%s cannot be %q: want %s from %s to %s", s.Name, text, want, s.format(s.least), s.format(s.most))
	}
	return max(value, 0), nil // not -0
}

func duration(seconds float64) time.Duration {
	return time.Duration(seconds*float64(time.Second) + 0.5)
}

func decimal(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }

// An Axis is a setting, and the values that it takes.
type Axis struct {
	*Setting
	Values []float64
}

// ParseAxis reads a text such as "loss=0,0.1,0.2".
func ParseAxis(text string) (Axis, error) {
	name, list, _ := strings.Cut(text, "=")
	name = strings.TrimSpace(name)
	var axis Axis
	var names []string
	for _, s := range Settings {
		names = append(names, s.Name)
		if strings.EqualFold(s.Name, name) {
			axis.Setting = s
		}
	}
	if axis.Setting == nil {
		return Axis{}, fmt.Errorf("no setting is named %q: want one of %s", name, strings.Join(names, ", "))
	}
	if strings.TrimSpace(list) == "" {
		return Axis{}, fmt.Errorf("%s has no values: want %s=V,V,... with at least one", axis.Name, axis.Name)
	}
	if strings.Count(list, ",") >= MaxRuns {
		return Axis{}, fmt.Errorf("%s has more than %d values", axis.Name, MaxRuns)
	}
	for word := range strings.SplitSeq(list, ",") {
		word = strings.TrimSpace(word)
		value, err := axis.parse(word)
		if err != nil {
			return Axis{}, err
		}
		if slices.Contains(axis.Values, value) {
			return Axis{}, fmt.Errorf("%s has the value %q twice", axis.Name, word)
		}
		axis.Values = append(axis.Values, value)
	}
	return axis, nil
}

// Schemes lists the ways to recognise a repeated write, from the weakest to the strongest.
var Schemes = []string{noCache, "drc", "clerk", "session"}

// noCache is version 1 of the KV program with the server's cache off.
const noCache = "none"

// ParseSchemes reads the names of schemes. "all" stands for all of them.
func ParseSchemes(words []string) ([]string, error) {
	var schemes []string
	for _, word := range words {
		scheme := strings.ToLower(strings.TrimSpace(word))
		switch {
		case scheme == "all" && len(words) == 1:
			return Schemes, nil
		case !slices.Contains(Schemes, scheme):
			return nil, fmt.Errorf("no scheme is named %q: want some of %s", word, strings.Join(Schemes, ", "))
		case slices.Contains(schemes, scheme):
			return nil, fmt.Errorf("the scheme %q is named twice", word)
		}
		schemes = append(schemes, scheme)
	}
	if schemes == nil {
		return nil, errors.New("name at least one scheme")
	}
	return schemes, nil
}

// A Point gives a value to each varied setting, in the order of the axes.
type Point []Value

// A Value is a setting's at one point.
type Value struct {
	*Setting
	Number float64
}

// String returns a text such as "loss=0.1 delay=5ms".
func (p Point) String() string {
	words := make([]string, len(p))
	for i, v := range p {
		words[i] = v.Name + "=" + v.format(v.Number)
	}
	return strings.Join(words, " ")
}

func (p Point) get(s *Setting) float64 {
	for _, v := range p {
		if v.Setting == s {
			return v.Number
		}
	}
	return s.usual
}

// grid returns every combination of the axes' values. The last axis changes fastest.
func grid(axes []Axis) []Point {
	points := []Point{nil}
	for _, axis := range axes {
		var longer []Point
		for _, p := range points {
			for _, number := range axis.Values {
				longer = append(longer, append(slices.Clip(p), Value{axis.Setting, number}))
			}
		}
		points = longer
	}
	return points
}
