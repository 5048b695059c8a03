package fault

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// An Action is a way for a message to go wrong.
type Action string

// The actions. NewPort and NewXID apply to calls only, and the client sees no
// sign of them. Reset applies to TCP only.
const (
	Drop      Action = "drop"      // the message is lost
	Duplicate Action = "duplicate" // a copy follows it
	Delay     Action = "delay"     // it waits, and later messages overtake it
	Reset     Action = "reset"     // it is lost, and its connection is reset
	NewPort   Action = "new-port"  // it reaches the server from a fresh socket
	NewXID    Action = "new-xid"   // it reaches the server with a fresh XID
)

var outcomes = map[Action]oncrpc.Outcome{
	Drop: "dropped", Duplicate: "duplicated", Delay: "delayed", Reset: "reset", NewPort: "new-port", NewXID: "new-xid",
}

// A Fault is what happens to one message.
type Fault struct {
	Action Action

	// By is how long Delay holds the message, or Duplicate its copy.
	By time.Duration

	// Until, if not nil, holds it further until the channel is closed. It lets a
	// test order messages by events rather than by the clock.
	Until <-chan struct{}
}

func (f Fault) appliesTo(m *Message) bool {
	switch f.Action {
	case Reset:
		return m.Client.Transport == oncrpc.TCP
	case NewPort, NewXID:
		return !m.Reply
	}
	return outcomes[f.Action] != ""
}

// A Rule says which messages meet a fault. Make one with [ParseRule].
type Rule struct {
	text                        string
	fault                       Fault
	reply                       bool
	program, version, procedure *uint32
	first                       uint64 // 0 for all
	chance                      float64
}

const defaultDelay = 200 * time.Millisecond

// ParseRule parses
//
//	ACTION call|reply [prog=N] [vers=N] [proc=N] [first=N] [p=0.1] [by=200ms]
//
// A reply matches by its call's program, version and procedure. Of the matches,
// over all clients, the rule hits only the first N, and each with probability p.
// by is for delay, where it defaults to 200ms, and for duplicate's copy. Numbers
// are decimal, or hex after 0x. An error quotes the word that is wrong.
func ParseRule(text string) (Rule, error) {
	words := strings.Fields(text)
	r := Rule{text: strings.Join(words, " "), chance: 1}
	if err := r.parse(words); err != nil {
		return Rule{}, fmt.Errorf("rule %q: %w", r.text, err)
	}
	return r, nil
}

// MustParseRules parses rules that are written in the program, and panics at a bad one.
func MustParseRules(texts ...string) []Rule {
	rules := make([]Rule, len(texts))
	for i, text := range texts {
		var err error
		if rules[i], err = ParseRule(text); err != nil {
			panic(err)
		}
	}
	return rules
}

// String returns the rule as it was written.
func (r Rule) String() string { return r.text }

func (r *Rule) parse(words []string) error {
	if len(words) == 0 {
		return errors.New(`it is empty: want one such as "drop reply first=1"`)
	}
	action := Action(strings.ToLower(words[0]))
	if outcomes[action] == "" {
		return fmt.Errorf("%q is no action: want drop, duplicate, delay, reset, new-port or new-xid", words[0])
	}
	if r.fault.Action = action; action == Delay {
		r.fault.By = defaultDelay
	}
	if len(words) == 1 {
		return fmt.Errorf("%q needs call or reply after it", words[0])
	}
	switch r.reply = strings.EqualFold(words[1], "reply"); {
	case !r.reply && !strings.EqualFold(words[1], "call"):
		return fmt.Errorf("%q is neither call nor reply", words[1])
	case r.reply && (action == NewPort || action == NewXID):
		return fmt.Errorf("%q cannot follow %s, which changes calls only", words[1], action)
	}
	var given []string
	for _, word := range words[2:] {
		name, value, _ := strings.Cut(strings.ToLower(word), "=")
		if slices.Contains(given, name) {
			return fmt.Errorf("%q sets %s a second time", word, name)
		}
		if err := r.set(name, value); err != nil {
			return fmt.Errorf("%q: %w", word, err)
		}
		given = append(given, name)
	}
	return nil
}

func (r *Rule) set(name, value string) (err error) {
	switch name {
	case "prog", "vers", "proc":
		n, err := parseNumber(value, 32)
		if err != nil {
			return fmt.Errorf("want a 32-bit number, as in %s=3 or %[1]s=0x3", name)
		}
		*map[string]**uint32{"prog": &r.program, "vers": &r.version, "proc": &r.procedure}[name] = new(uint32(n))
	case "first":
		if r.first, err = parseNumber(value, 64); err != nil || r.first == 0 {
			return errors.New("want a count from 1 up, as in first=1")
		}
	case "p":
		if r.chance, err = strconv.ParseFloat(value, 64); err != nil || !(r.chance >= 0 && r.chance <= 1) {
			return errors.New("want a probability from 0 to 1, as in p=0.1")
		}
	case "by":
		if r.fault.Action != Delay && r.fault.Action != Duplicate {
			return errors.New("only delay and duplicate take a time")
		}
		if r.fault.By, err = time.ParseDuration(value); err != nil || r.fault.By < 0 {
			return errors.New("want a time with its unit, as in by=200ms")
		}
	default:
		return errors.New("want prog=, vers=, proc=, first=, p= or by=")
	}
	return nil
}

func parseNumber(text string, bits int) (uint64, error) {
	if digits, hex := strings.CutPrefix(text, "0x"); hex {
		return strconv.ParseUint(digits, 16, bits)
	}
	return strconv.ParseUint(text, 10, bits)
}

// matches takes known to say whether m.Proc is.
func (r *Rule) matches(m *Message, known bool) bool {
	is := func(want *uint32, got uint32) bool { return want == nil || known && *want == got }
	return r.reply == m.Reply && r.fault.appliesTo(m) &&
		is(r.program, m.Proc.Program) && is(r.version, m.Proc.Version) && is(r.procedure, m.Proc.Procedure)
}
