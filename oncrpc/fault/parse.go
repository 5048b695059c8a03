package fault

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	defaultDelay = 200 * time.Millisecond
	maxBehind    = 1 << 16
)

// ParseRule parses
//
//	ACTION call|reply [KEY=VALUE]...
//
// These keys say which messages match. A reply matches by its call's numbers.
//
//	prog=N vers=N proc=N  in decimal, or in hex after 0x
//	client=ADDRESS        10.0.0.7, 10.0.0.7:700, :700 or 10.0.0.0/8
//	transport=udp|tcp
//	from=2s until=5s      times since the proxy got the rule
//
// These say which matches the rule hits. Matches are counted over all clients.
//
//	after=N  none of the first N
//	first=N  only the first N, or the N that follow those of after=
//	nth=N    only the Nth
//	p=0.1    each with this probability
//	burst=N  a hit takes the next N-1 matches with it
//
// These say how long delay holds a message, 200ms by default, or duplicate its copy.
//
//	by=200ms by=10ms-50ms  for a time, or for one drawn evenly from a range
//	behind=N               until N later messages have passed and one more arrives
//
// An error quotes the word that is wrong.
func ParseRule(text string) (Rule, error) { return Names(nil).ParseRule(text) }

// MustParseRules parses rules that are written in the program, and panics at a bad one.
func MustParseRules(texts ...string) []Rule {
	rules := make([]Rule, len(texts))
	for i, text := range texts {
		rule, err := ParseRule(text)
		if err != nil {
			panic(err)
		}
		rules[i] = rule
	}
	return rules
}

// Names are the procedures of a protocol, each under its full name, such as
// "KV_PROG.KV_V1.KV_APPEND".
type Names map[string]oncrpc.Proc

// ParseRule is like the function [ParseRule], and takes names as well as numbers
// in prog=, vers= and proc=. A procedure may be written VERSION.PROCEDURE or in
// full. By itself, its name stands for it in every version that has it.
func (n Names) ParseRule(text string) (Rule, error) {
	words := strings.Fields(text)
	p := parser{Rule: Rule{text: strings.Join(words, " "), chance: 1}, names: n}
	if err := p.parse(words); err != nil {
		return Rule{}, fmt.Errorf("rule %q: %w", p.text, err)
	}
	return p.Rule, nil
}

type parser struct {
	Rule
	names Names
	given []string // the keys so far
}

func (p *parser) parse(words []string) error {
	if len(words) == 0 {
		return errors.New(`it is empty: want one such as "drop reply first=1"`)
	}
	action := Action(strings.ToLower(words[0]))
	if outcomes[action] == "" {
		return fmt.Errorf("%q is no action: want drop, duplicate, delay, reset, new-port, new-xid, truncate or corrupt", words[0])
	}
	p.fault.Action = action
	if len(words) == 1 {
		return fmt.Errorf("%q needs call or reply after it", words[0])
	}
	p.reply = strings.EqualFold(words[1], "reply")
	switch {
	case !p.reply && !strings.EqualFold(words[1], "call"):
		return fmt.Errorf("%q is neither call nor reply", words[1])
	case p.reply && (action == NewPort || action == NewXID):
		return fmt.Errorf("%q cannot follow %s, which changes calls only", words[1], action)
	}
	for _, word := range words[2:] {
		key, value, _ := strings.Cut(word, "=")
		key = strings.ToLower(key)
		if p.has(key) {
			return fmt.Errorf("%q sets %s a second time", word, key)
		}
		p.given = append(p.given, key)
		if err := p.set(key, value); err != nil {
			return fmt.Errorf("%q: %w", word, err)
		}
		if err := p.checkTogether(); err != nil {
			return fmt.Errorf("%q: %w", word, err)
		}
	}
	if action == Delay && !p.has("by") && !p.has("behind") {
		p.fault.By = defaultDelay
	}
	return nil
}

func (p *parser) has(key string) bool { return slices.Contains(p.given, key) }

func (p *parser) set(key, value string) (err error) {
	if key == "prog" || key == "vers" || key == "proc" {
		return p.setProcedure(key, value)
	}
	value = strings.ToLower(value)
	switch key {
	case "client":
		err = p.setClient(value)
	case "transport":
		transport, ok := map[string]oncrpc.Transport{"udp": oncrpc.UDP, "tcp": oncrpc.TCP}[value]
		if !ok {
			return errors.New("want udp or tcp")
		}
		p.transport = &transport
	case "from":
		p.from, err = parseTime(key, value)
	case "until":
		p.until, err = parseTime(key, value)
	case "after":
		p.after, err = parseCount(key, value, 0)
	case "first":
		p.first, err = parseCount(key, value, 1)
	case "nth":
		var nth uint64
		nth, err = parseCount(key, value, 1)
		p.after = nth - 1
		p.first = 1
	case "burst":
		p.burst, err = parseCount(key, value, 1)
	case "p":
		p.chance, err = strconv.ParseFloat(value, 64)
		if err != nil || !(p.chance >= 0 && p.chance <= 1) {
			return errors.New("want a probability from 0 to 1, as in p=0.1")
		}
	case "by":
		err = p.setTimes(value)
	case "behind":
		p.behind, err = parseCount(key, value, 1)
		if p.behind > maxBehind {
			return fmt.Errorf("want at most %d", maxBehind)
		}
	default:
		return errors.New("want prog=, vers=, proc=, client=, transport=, from=, until=, first=, after=, nth=, p=, burst=, by= or behind=")
	}
	return err
}

// checkTogether refuses keys that contradict each other or the action.
func (p *parser) checkTogether() error {
	switch action := p.fault.Action; {
	case (p.has("by") || p.has("behind")) && action != Delay && action != Duplicate:
		return errors.New("only delay and duplicate hold a message back")
	case p.has("nth") && (p.has("first") || p.has("after")):
		return errors.New("nth= goes with neither first= nor after=")
	case p.has("until") && p.until <= p.from:
		return errors.New("until= must be later than from=, which is 0s by default")
	case action == Reset && p.transport != nil && *p.transport == oncrpc.UDP:
		return errors.New("UDP has no connection to reset")
	case p.named != nil && !slices.ContainsFunc(*p.named, p.fitsNumbers):
		return errors.New("that program and version have no such procedure")
	}
	return nil
}

func (p *parser) fitsNumbers(proc oncrpc.Proc) bool {
	return (p.program == nil || *p.program == proc.Program) && (p.version == nil || *p.version == proc.Version)
}

func (p *parser) setProcedure(key, value string) error {
	number, err := parseNumber(strings.ToLower(value), 32)
	if err == nil {
		*map[string]**uint32{"prog": &p.program, "vers": &p.version, "proc": &p.procedure}[key] = new(uint32(number))
		return nil
	}
	if len(p.names) == 0 {
		return fmt.Errorf("want a 32-bit number, as in %s=3 or %[1]s=0x3; a name needs the protocol's spec", key)
	}
	found := p.names.find(key, func(name string) bool { return name == value })
	if len(found) == 0 {
		found = p.names.find(key, func(name string) bool { return strings.EqualFold(name, value) })
	}
	if len(found) == 0 {
		return errors.New("the spec has no such name")
	}
	if key == "proc" {
		p.named = &found
		return nil
	}
	// A version's name implies its program.
	found = slices.DeleteFunc(found, func(proc oncrpc.Proc) bool { return !p.fitsNumbers(proc) })
	if len(found) == 0 {
		return errors.New("that program has no such version")
	}
	if slices.ContainsFunc(found, func(proc oncrpc.Proc) bool { return proc.Program != found[0].Program }) {
		return errors.New("several programs have that name: put prog= before it")
	}
	p.program = &found[0].Program
	if key == "vers" {
		p.version = &found[0].Version
	}
	return nil
}

// find returns the procedures whose program, version or own name is wanted.
func (n Names) find(key string, wanted func(name string) bool) (found []oncrpc.Proc) {
	for _, full := range slices.Sorted(maps.Keys(n)) {
		program, inProgram, _ := strings.Cut(full, ".")
		version, procedure, _ := strings.Cut(inProgram, ".")
		forms := map[string][]string{"prog": {program}, "vers": {version}, "proc": {procedure, inProgram, full}}
		if slices.ContainsFunc(forms[key], wanted) {
			found = append(found, n[full])
		}
	}
	return found
}

func (p *parser) setClient(value string) error {
	if hosts, err := netip.ParsePrefix(value); err == nil {
		p.hosts = hosts.Masked()
		return nil
	}
	if digits, ok := strings.CutPrefix(value, ":"); ok {
		if port, err := strconv.ParseUint(digits, 10, 16); err == nil && port != 0 {
			p.port = uint16(port)
			return nil
		}
	}
	host, err := netip.ParseAddr(strings.Trim(value, "[]"))
	if err != nil {
		client, err := netip.ParseAddrPort(value)
		if err != nil || client.Port() == 0 {
			return errors.New("want an address such as 10.0.0.7, 10.0.0.7:700, :700 or 10.0.0.0/8")
		}
		host = client.Addr()
		p.port = client.Port()
	}
	host = host.Unmap()
	p.hosts = netip.PrefixFrom(host, host.BitLen())
	return nil
}

func (p *parser) setTimes(value string) error {
	low, high, isRange := strings.Cut(strings.Replace(value, "..", "-", 1), "-")
	if !isRange || low == "" {
		low, high = value, value
	}
	least, lowErr := parseTime("by", low)
	most, highErr := parseTime("by", high)
	if lowErr != nil || highErr != nil || most < least {
		return errors.New("want a time with its unit or a rising range, as in by=200ms or by=10ms-50ms")
	}
	p.fault.By = least
	p.spread = most - least
	return nil
}

func parseTime(key, value string) (time.Duration, error) {
	d, err := time.ParseDuration(value)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("want a time with its unit, as in %s=2s", key)
	}
	return d, nil
}

func parseCount(key, value string, least uint64) (uint64, error) {
	n, err := parseNumber(value, 64)
	if err != nil || n < least {
		return 0, fmt.Errorf("want a count from %d up, as in %s=1", least, key)
	}
	return n, nil
}

func parseNumber(text string, bits int) (uint64, error) {
	if digits, hex := strings.CutPrefix(text, "0x"); hex {
		return strconv.ParseUint(digits, 16, bits)
	}
	return strconv.ParseUint(text, 10, bits)
}
