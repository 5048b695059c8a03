package lab

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// A stamp is a Lamport time. The process breaks ties, which makes the order total.
type stamp struct {
	count   uint64
	process string
}

func (s stamp) String() string { return fmt.Sprintf("(%d,%s)", s.count, s.process) }

func (s stamp) compare(t stamp) int {
	return cmp.Or(cmp.Compare(s.count, t.count), cmp.Compare(s.process, t.process))
}

// A vector counts the sends of processes A, B and C that an event may depend on.
type vector [3]uint64

// precedes reports whether v's event can have caused w's.
func (v vector) precedes(w vector) bool {
	for i := range v {
		if v[i] > w[i] {
			return false
		}
	}
	return v != w
}

// A clock is both kinds of logical time, for one process. A copy is the time of an event.
type clock struct {
	stamp
	vector vector
}

var errClockFull = errors.New("the counter is at its limit")

// tick advances the clock for a send. Wrapping would put the message before its causes.
func (c *clock) tick() error {
	if c.count == math.MaxUint64 {
		return errClockFull
	}
	c.count++
	c.vector[c.process[0]-'A']++
	return nil
}

// merge takes the larger time on a receive, so a repeat changes nothing.
func (c *clock) merge(sent clock) {
	c.count = max(c.count, sent.count)
	for i := range c.vector {
		c.vector[i] = max(c.vector[i], sent.vector[i])
	}
}

// A message is its sender's clock, as one word of text.
const messageFormat = "%1s%d/%d.%d.%d"

func (c clock) message() string {
	return fmt.Sprintf(messageFormat+" ", c.process, c.count, c.vector[0], c.vector[1], c.vector[2])
}

func parseMessage(word string) (c clock, err error) {
	_, err = fmt.Sscanf(word, messageFormat, &c.process, &c.count, &c.vector[0], &c.vector[1], &c.vector[2])
	return c, err
}
