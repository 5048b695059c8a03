package history

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxLine holds the largest value and the largest result with every byte escaped.
const maxLine = 16 << 20

var maxOps = 20_000_000 // Tests lower it.

const chunkSize = 256

// verdicts lists the statuses that only some operations can have.
var verdicts = map[string][]Kind{
	StatusNoEnt:    {Get, Delete, Swap},
	StatusExist:    {Create},
	StatusConflict: {Swap},
}

var otherStatuses = []string{
	StatusOK, StatusUnknown, "KV_TOOBIG", "KV_NOSPACE", "KV_INVAL", "KV_USE_TCP", "KV_UNAVAILABLE",
	"KV_STALE", "KV_MISORDERED", "KV_FALSE_RETRY", "KV_BADSESSION", "KV_BADSLOT",
}

// Read reads a history. Its errors name the line. An operation with no return
// gets StatusUnknown. If any time has a fraction, all become their ranks.
func Read(r io.Reader) ([]Op, error) {
	var (
		chunks    [][]Op // growing one slice would take several times its memory
		count     int
		fractions = map[int][2]float64{} // of the calls and returns that have one, by operation
		words     = map[string]string{}  // one copy of each name and key
		line      int
	)
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		line++
		text := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(text) == 0 {
			continue
		}
		op, call, ret, err := parse(text)
		if count == maxOps {
			err = fmt.Errorf("a history has at most %d operations; split it by key", maxOps)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		op.Line = line
		op.Call = call.whole
		op.Return = ret.whole
		op.Kind = Kind(intern(words, string(op.Kind)))
		op.Key = intern(words, op.Key)
		op.Status = intern(words, op.Status)
		if call.fraction != 0 || ret.fraction != 0 {
			fractions[count] = [2]float64{call.fraction, ret.fraction}
		}
		if count%chunkSize == 0 {
			chunks = append(chunks, make([]Op, 0, chunkSize))
		}
		chunks[count/chunkSize] = append(chunks[count/chunkSize], op)
		count++
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return nil, fmt.Errorf("line %d: longer than %d MiB; a history has one JSON object a line", line+1, maxLine>>20)
	} else if err != nil {
		return nil, err
	}
	ops := slices.Concat(chunks...)
	if len(fractions) > 0 {
		rankTimes(ops, fractions)
	}
	return ops, nil
}

func intern(words map[string]string, word string) string {
	if known, ok := words[word]; ok {
		return known
	}
	words[word] = word
	return word
}

func parse(text []byte) (op Op, call, ret instant, err error) {
	var line struct {
		Op
		Key    *string     `json:"key"`
		Call   json.Number `json:"call"`
		Return json.Number `json:"return"`
	}
	err = decode(text, &line)
	if err != nil {
		return
	}
	op = line.Op
	op.Kind = Kind(strings.ToLower(strings.TrimSpace(string(op.Kind))))
	op.Status = cmp.Or(strings.ToUpper(strings.TrimSpace(op.Status)), StatusOK)
	err = op.checkNames()
	if err != nil {
		return
	}
	if line.Key != nil {
		op.Key = *line.Key
	} else if op.Kind != List && op.Kind != ID {
		return op, call, ret, fmt.Errorf(`%s needs a "key"`, op.Kind)
	}
	if line.Return == "" {
		op.Status = StatusUnknown
		line.Return = line.Call
	}
	if op.Kind == ID && op.ok() && op.ID == 0 {
		return op, call, ret, errors.New(`id needs the "id" that it returned, from 1 up`)
	}
	call, err = parseInstant("call", line.Call)
	if err != nil {
		return
	}
	ret, err = parseInstant("return", line.Return)
	if err == nil && ret.compare(call) < 0 {
		err = fmt.Errorf("the return, at %s, is before its call, at %s", line.Return, line.Call)
	}
	return
}

func decode(text []byte, into any) error {
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return errors.New("not UTF-8 text; save the file as UTF-8")
	}
	if text[0] != '{' {
		return errors.New("not a JSON object; a history has one JSON object a line")
	}
	if half := loneSurrogate(text); half != nil {
		return fmt.Errorf("%s is half a character; record bytes that are not UTF-8 in hex", half)
	}
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.DisallowUnknownFields() // A misspelt "return" would make anything linearizable.
	err := dec.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%q cannot be a JSON %s", strings.TrimPrefix(wrong.Field, "Op."), wrong.Value)
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the object is cut short; a history has one whole JSON object a line")
	case err != nil:
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	case dec.InputOffset() < int64(len(text)):
		return errors.New("text after the object; a history has one JSON object a line")
	}
	return nil
}

var (
	surrogate = regexp.MustCompile(`\\u[dD][89a-fA-F]`)
	escape    = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)
)

// loneSurrogate returns an escape that JSON would read as the same character as
// every other such one, hiding differences. Python writes stray bytes that way.
func loneSurrogate(text []byte) []byte {
	if surrogate.Match(text) {
		for _, match := range escape.FindAllSubmatch(text, -1) {
			if match[1] != nil {
				return match[1]
			}
		}
	}
	return nil
}

func (o *Op) checkNames() error {
	if !slices.Contains([]Kind{Get, Put, Append, Delete, Create, Swap, List, ID}, o.Kind) {
		return fmt.Errorf(`"op" is %s: want get, put, append, delete, create, swap, list or id`, Quote(string(o.Kind)))
	}
	kinds, isVerdict := verdicts[o.Status]
	switch {
	case isVerdict && !slices.Contains(kinds, o.Kind):
		return fmt.Errorf("%s never answers %s", o.Kind, o.Status)
	case !isVerdict && !slices.Contains(otherStatuses, o.Status):
		return fmt.Errorf(`"status" is %s: want a kv_status, such as KV_OK or KV_NOENT`, Quote(o.Status))
	}
	return nil
}
